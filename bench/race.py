"""Times Trainer scripts with and without tabs. Each race is saved as it ends, and skipped once saved on this processor.

python -m bench.race [PREFIX ...] --corpora FOLDER       # FOLDER holds conll2003/; by default every race

Each script has a process of its own. They take turns after each step, so that the machine's drift hits all alike.
"""

import argparse
import json
import multiprocessing
import os
import re
import resource
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cpuinfo
import torch
import transformers

from bench import corpora, made_up
from tabs.benchmarks import trainer_script

RESULTS = Path(__file__).parent / "results" / "races"
MINI, TINY = "sentence-transformers/all-MiniLM-L6-v2", "google/bert_uncased_L-2_H-128_A-2"
TRAINED = "dslim/bert-base-NER"
# Trainer sorts 50 batches at a time, longest first. So the strongest script's mean step needs a multiple of 50.
GROUP = 50
LONG_FAMILIES, LENGTHS = ("BERT-base", "ModernBERT", "DeBERTa-v3", "Llama"), (512, 4096, 8192)


@dataclass(frozen=True)
class Race:
    title: str
    model: str  # a pretrained one, or a key of made_up.SHAPES, which gets random weights
    ways: dict[str, int | None]  # each way and its timed steps, the rival first. With None it runs to the end
    sizes: dict[str, int] = field(default_factory=dict)  # changes to the shape
    made_up_rows: tuple[int, range | None] | None = None  # their count and their lengths, in place of CoNLL-2003
    options: dict[str, Any] = field(default_factory=dict)  # for trainer_script.run, such as TrainingArguments' own
    takes_turns: bool = True  # otherwise one script runs after the other


def _on_long_rows(family: str, length: int) -> Race:
    """The steps before the timed ones let the random model learn that most words are no entity."""
    sizes = {"num_hidden_layers": 3, "max_position_embeddings": length, "vocab_size": made_up.WORDS, "pad_token_id": 0}
    options = {"per_device_train_batch_size": 1, "warm_steps": 20, "warmup_steps": 0}
    title = f"{family}, 3 random layers; one row of {length:,} tokens, 1% of them entities"
    return Race(title, family, {"stock": 5, "auto": 10}, sizes, (100, range(length, length + 1)), options)


def _at_the_start(family: str, length: int) -> Race:
    """Our worst case, since a new model's gradient is spread evenly. It is narrow, so that the plain one fits."""
    race = _on_long_rows(family, length)
    sizes = {"num_hidden_layers": 2, "hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 1024}
    ways = dict.fromkeys(race.ways, 2 * max(LENGTHS) // length)
    return replace(race, title=family, ways=ways, sizes=race.sizes | sizes, options=race.options | {"warm_steps": 1})


def _on_sentences(family: str, steps: int) -> Race:
    return Race(f"{family}, random weights; 32 sentences", family, {"stock": steps, "none": steps})


RACES = {
    "whole-run": Race(
        "MiniLM", MINI, {"stock": 60, "strongest": 2 * GROUP, "none": 60, "auto": None, "selective": None}
    ),
    **{f"score-none-{seed}": Race("MiniLM", MINI, {"none": None}, options={"seed": seed}) for seed in (0, 1, 2)},
    **{f"score-auto-{seed}": Race("MiniLM", MINI, {"auto": None}, options={"seed": seed}) for seed in (1, 2)},
    "trained": Race("BERT-base, already trained; 32 sentences", TRAINED, {"strongest": GROUP, "auto": GROUP}),
    "family-MiniLM": _on_sentences("MiniLM", 30),
    **{f"family-{name}": _on_sentences(name, 6) for name in ("BERT-base", "DistilBERT", "ModernBERT", "DeBERTa-v3")},
    **{f"long-{name}": _on_long_rows(name, 2048) for name in LONG_FAMILIES},
    **{f"length-{name}-{length}": _at_the_start(name, length) for name in LONG_FAMILIES for length in LENGTHS},
}


def processor() -> str:
    """Virtual machines give one name to processors of very different speed, so the instruction set is added."""
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    return f"{cpuinfo.get_cpu_info()['brand_raw']} with {torch.backends.cpu.get_cpu_capability()}"


def measure(race: Race, folder: Path) -> dict[str, Any]:
    runs = {run["way"]: run for run in finishers(race, folder)}
    machine = {"processor": processor(), "torch": torch.__version__, "transformers": transformers.__version__}
    return machine | {"runs": [runs[way] for way in race.ways]}


def finishers(race: Race, folder: Path | None = None) -> Iterator[dict[str, Any]]:
    """Yields each script's result as it ends. One that is timed on few steps spreads them over the others' runs."""
    context, pipes = multiprocessing.get_context("spawn"), {}
    for way in race.ways:
        pipes[way], theirs = context.Pipe()
        context.Process(target=_contend, args=(race, way, folder, theirs), daemon=True).start()
        theirs.close()  # so that a script which dies is noticed
    planned = {way: pipe.recv() for way, pipe in pipes.items()}
    progress = dict.fromkeys(race.ways, 0.0)
    while progress:
        way = min(progress, key=progress.__getitem__)
        pipes[way].send("your turn")
        progress[way] += 1 / planned[way]
        if result := pipes[way].recv():
            del progress[way]
            yield result


def _contend(race: Race, way: str, folder: Path, pipe: Connection) -> None:
    """Sends the number of its steps, then None after each step, and at last its result."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    options = {"learning_rate": 2e-4 if race.model == MINI else 5e-5, "warmup_steps": 40, "num_train_epochs": 3}
    options |= {"per_device_train_batch_size": 32, "seed": 0, "warm_steps": 1} | race.options
    transformers.set_seed(options["seed"])
    model, tokenizer, train, dev = _model_and_data(race, folder)
    if way in ("stock", "strongest"):  # their steps take as long whatever the model has learnt
        options["warm_steps"] = 1
    timed_steps = race.ways[way]
    planned_steps = options["num_train_epochs"] * len(train) / options["per_device_train_batch_size"]

    def wait_for_a_turn(message: float | None = None) -> None:
        pipe.send(message)
        pipe.recv()

    wait_for_a_turn(options["warm_steps"] + timed_steps if timed_steps else planned_steps)
    options |= {"timed_steps": timed_steps, "between_steps": wait_for_a_turn if race.takes_turns else None}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache  # each script pays for compiling its own kernels
        found = trainer_script.run(way, model, tokenizer, train, None if timed_steps else dev, **options)
    resident = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else resident
    settings = {"way": way, "model": race.model, "seed": options["seed"], "threads": torch.get_num_threads()}
    pipe.send(settings | found | {"peak_mib": peak / 2**20})


def _model_and_data(race: Race, folder: Path) -> tuple[Any, Any, list[Any], list[Any] | None]:
    """The model, its tokenizer, and the rows to train on and to score."""
    if race.made_up_rows:
        model = made_up.random_model(race.model, made_up.TAGS, **race.sizes)
        return model, made_up.word_tokenizer(), made_up.random_rows(*race.made_up_rows), None
    train, dev = corpora.splits("conll", folder, parts=2)
    labels = sorted({tag for sentence in train + dev for tag in sentence.tags})
    if race.model in made_up.SHAPES:
        model = made_up.random_model(race.model, len(labels), **race.sizes)
        names = ["input_ids", "attention_mask"]  # not every family takes token types
        tokenizer = transformers.AutoTokenizer.from_pretrained(MINI, model_input_names=names)
    else:
        known = transformers.AutoConfig.from_pretrained(race.model).id2label
        id2label = known if set(labels) <= set(known.values()) else dict(enumerate(labels))  # a tagger keeps its order
        labels = [id2label[number] for number in range(len(id2label))]
        load = transformers.AutoModelForTokenClassification.from_pretrained
        model = load(race.model, id2label=id2label, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(race.model)
    return model, tokenizer, *(trainer_script.encoded(tokenizer, part, labels) for part in (train, dev))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""], metavar="PREFIX", help=", ".join(RACES))
    parser.add_argument("--corpora", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=RESULTS)
    given = parser.parse_args()
    if not (names := [name for prefix in given.prefixes for name in RACES if name.startswith(prefix)]):
        parser.error(f"no race's name begins so; there are {', '.join(RACES)}")
    out = given.out / re.sub(r"\W+", "-", processor()).lower()
    out.mkdir(parents=True, exist_ok=True)
    for name in names:
        if not (path := out / f"{name}.json").exists():
            found = {"command": f"python -m bench.race {name} --corpora FOLDER"} | measure(RACES[name], given.corpora)
            path.write_text(json.dumps(found, indent=1) + "\n", encoding="utf-8")
            print(name, {run["way"]: f"{run['seconds']:.1f} s" for run in found["runs"]}, flush=True)


if __name__ == "__main__":
    main()
