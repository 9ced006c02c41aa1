"""Trains with and without selection, and gives the vote's share of a forward pass."""

import argparse
import random
import sys
import tempfile

from bench.markdown import markdown_table
from bench.same_selection import compared
from bench.shapes import random_model, word_tokenizer
from bench.workloads import ON_GPU, REHEARSAL
from tabs.benchmarks.results import figure
from tabs.data.batching import shuffled_by_length
from tabs.data.corpus import Corpus, ReadOptions, Sentence
from tabs.data.reading import read_corpus
from tabs.data.schemes import PLAIN
from tabs.data.splits.division import Splits, read_splits
from tabs.models.batch import token_counts
from tabs.models.settings import ModelSettings
from tabs.selection.scorer import ModelOutputs
from tabs.selection.settings import SelectionSettings, TeacherSettings
from tabs.selection.timing import Stopwatch
from tabs.training import loop
from tabs.training.settings import Recipe
from tabs.training.setup import Training, set_up

_SENTENCES, _LONGEST, _EPOCHS = (20, 4, 2) if REHEARSAL else (6000, 28, 3)
_WORDS, _TAGS = 5000, 9


def made_up_corpus() -> Corpus:
    """Words as frequent as Zipf's law says, each with one tag."""
    chance, frequencies = random.Random(0), [1 / rank for rank in range(1, _WORDS + 1)]
    rows = (chance.choices(range(_WORDS), frequencies, k=chance.randint(1, _LONGEST)) for _ in range(_SENTENCES))
    sentences = [Sentence([f"w{word}" for word in row], [f"T{word % _TAGS}" for word in row]) for row in rows]
    return Corpus("a made-up corpus", sentences, "conll", "utf-8", PLAIN)


def save_random_bert(corpus: Corpus, folder: str) -> None:
    """BERT-base's shape, with a piece for each word."""
    word_tokenizer(tuple(word for sentence in corpus.sentences for word in sentence.tokens)).save_pretrained(folder)
    random_model("BERT-base", _TAGS, is_tiny=REHEARSAL).base_model.save_pretrained(folder)


def training(splits: Splits, model: str, select: str, epochs: int) -> Training:
    selection = SelectionSettings(select, epochs, teacher=TeacherSettings(backend="triton"))
    return set_up(splits, Recipe(ModelSettings(model), selection))


def print_runs(splits: Splits, model: str) -> None:
    print(markdown_table(["Policy", "Steps", "Dev score", "Seconds", "of them selecting", "of those voting"], []))
    for select in ("none", "auto", "scanless"):
        metrics = loop.run(training(splits, model, select, _EPOCHS))
        parts = (metrics["seconds"][name] for name in ("total", "select", "vote"))
        seconds = " | ".join(figure(part) if ON_GPU else "not timed" for part in parts)
        print(f"| {select} | {metrics['steps']} | {metrics['dev']['f1']:.2%} | {seconds} |", flush=True)


def print_share_and_agreement(splits: Splits, model: str) -> bool:
    """One epoch with each vote repeated on the CPU, then the next one's forward passes and votes, timed."""
    run = training(splits, model, "scanless", 2)
    with compared() as tally:
        next(pause for pause in loop.pauses(run) if pause.dev)
    print(f"\n{tally}", flush=True)
    selection, forward = run.selection, Stopwatch()
    voted, chosen = selection.vote_time.seconds, selection.sampler.shuffled(1).tolist()
    for step, ids in enumerate(shuffled_by_length(chosen, token_counts(run.examples), run.recipe.training.batch_size)):
        with forward.running(run.tagger.device):
            batch, features, scores = run.tagger.scored(run.examples, ids, run.bf16)
        selection.scorer(ModelOutputs(features, scores, batch.labels), step)
    share = (selection.vote_time.seconds - voted) / forward.seconds
    print(f"\nThe vote's share of a forward pass: {f'{share:.2%}' if ON_GPU else 'not timed'}.")
    return tally.passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", help="a tagged corpus, of which a tenth is held out; by default a made-up one")
    parser.add_argument("--model", help="a model's folder; by default BERT-base's shape with random weights")
    arguments = parser.parse_args()
    corpus = read_corpus(arguments.train) if arguments.train else made_up_corpus()
    splits = read_splits(corpus, None, None, ReadOptions(), 0)
    print(f"{arguments.model or 'A BERT with random weights'} on {corpus.name}, for {_EPOCHS} epochs.\n")
    with tempfile.TemporaryDirectory() as folder:
        if not arguments.model:
            save_random_bert(corpus, folder)
        print_runs(splits, arguments.model or folder)
        return int(not print_share_and_agreement(splits, arguments.model or folder))


if __name__ == "__main__":
    sys.exit(main())
