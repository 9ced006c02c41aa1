"""Training on a GPU, for `make gpu-check`. Each row of a table is printed as soon as it is measured."""

import argparse
import tempfile
from dataclasses import replace

from bench import made_up
from bench.markdown import markdown_table
from bench.race import Race, finishers
from tabs.benchmarks.trainer_script import WAYS
from tabs.data.corpus import Corpus, ReadOptions, Sentence
from tabs.data.schemes import PLAIN
from tabs.data.splits.division import read_splits
from tabs.training import loop
from tabs.training.recipe import recipe_from
from tabs.training.setup import set_up

_SENTENCES = (14_041, None)  # as many as CoNLL-2003 has, and as long
_DOCUMENTS = (3200, range(320, 513))


def _epoch(family: str, batch_size: int, rows: tuple[int, range | None], bf16: bool = True) -> Race:
    """The scripts take no turns, since waiting after each step would keep the host from running ahead of the GPU."""
    title = f"{family}, {batch_size} {'documents' if rows[1] else 'sentences'}, {'bf16' if bf16 else 'fp32'}"
    options = {"num_train_epochs": 1, "per_device_train_batch_size": batch_size, "bf16": bf16}
    return Race(title, family, dict.fromkeys(["stock", "auto", "selective"]), {}, rows, options, takes_turns=False)


RACES = {
    # An H100 samples BERT-base's backward pass from 29,000 tokens a batch. These have about 640 and 33,000.
    "epochs": [_epoch("BERT-base", 32, _SENTENCES), _epoch("BERT-base", 80, _DOCUMENTS)],
    "families": [
        _epoch("BERT-base", 32, _SENTENCES, bf16=False),
        *(_epoch(family, 32, _SENTENCES) for family in ("MiniLM", "DistilBERT", "ModernBERT", "DeBERTa-v3")),
    ],
}


def time_epochs(races: list[Race], rehearse: bool) -> None:
    """The clock covers all of `trainer.train()`, with its trials, its attention's plans and its compiling."""
    header = ["Model and batch", "Script", "Steps", "of them sampled", "Seconds", "Times as fast", "Peak GiB"]
    print(markdown_table(header, []))
    for race in [replace(races[0], sizes=made_up.TOY, made_up_rows=(40, None))] if rehearse else races:
        runs = []
        for run in finishers(race):
            runs.append(run)
            steps = f"{run['steps']} | {run.get('savings', {}).get('selecting_calls', 0)}"
            costs = f"{run['seconds']:.1f} | {runs[0]['seconds'] / run['seconds']:.2f} | {run['peak_mib'] / 1024:.1f}"
            print(f"| {race.title} | {WAYS[run['way']]} | {steps} | {costs} |")


def time_policies(train: str | None, model: str | None, selects: list[str], rehearse: bool) -> None:
    """Runs the loop of `tabs train`, and holds out a tenth of the corpus."""
    count, lengths, epochs = (20, range(1, 5), 2) if rehearse else (6000, range(1, 29), 3)
    rows = [row["input_ids"] for row in made_up.random_rows(count, lengths)]
    sentences = [Sentence([f"w{word}" for word in row], [f"T{word % made_up.TAGS}" for word in row]) for row in rows]
    splits = read_splits(train or Corpus("made up", sentences, "conll", "utf-8", PLAIN), None, None, ReadOptions(), 0)
    print(f"{model or 'A BERT with random weights'} on {train or 'a made-up corpus'}, for {epochs} epochs.\n")
    print(markdown_table(["Policy", "Steps", "Dev score", "Seconds", "of them selecting", "of those voting"], []))
    with tempfile.TemporaryDirectory() as folder:
        if not model:
            words = tuple(word for sentence in splits.train.sentences for word in sentence.tokens)
            made_up.word_tokenizer(words).save_pretrained(folder)
            bert = made_up.random_model("BERT-base", made_up.TAGS, **made_up.TOY if rehearse else {})
            bert.base_model.save_pretrained(folder)
        for select in selects:
            teacher = {} if select == "none" else {"backend": "triton"}
            recipe = recipe_from({"model": model or folder, "select": select, "epochs": epochs, **teacher})
            metrics = loop.run(set_up(splits, recipe))
            seconds = " | ".join(f"{metrics['seconds'][name]:.2f}" for name in ("total", "select", "vote"))
            print(f"| {select} | {metrics['steps']} | {metrics['dev']['f1']:.2%} | {seconds} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=[*RACES, "policies"])
    parser.add_argument("--select", nargs="+", default=["none", "auto", "scanless"])
    parser.add_argument("--train", help="a tagged corpus; by default a made-up one")
    parser.add_argument("--model", help="a model's folder; by default BERT-base's shape with random weights")
    parser.add_argument("--rehearse", action="store_true", help="at a toy size")
    given = parser.parse_args()
    if given.part in RACES:
        time_epochs(RACES[given.part], given.rehearse)
    else:
        time_policies(given.train, given.model, given.select, given.rehearse)
