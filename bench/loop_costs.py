"""Our loop on all data: beside transformers' Trainer, under other recipes, and on a corpus ten times the size.

python -m bench.loop_costs trainer|turns|recipes|scale --train F --dev F [--model M] [--precision P] [--epochs N]
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from statistics import mean
from typing import Any

import transformers

import tabs
from bench import stock
from bench.report import markdown_table
from bench.workloads import TINY_BERT
from tabs.cli import flags
from tabs.data.splits import Splits
from tabs.reports.comparison import Spread
from tabs.training import loop
from tabs.training.recipe import recipe_from
from tabs.training.setup import set_up

Loop = Callable[[Splits, argparse.Namespace, int], tuple[float, float]]  # the seconds of training, and dev F1
PLAIN_RECIPE = {"schedule": "linear", "fit_head": False, "beta2": 0.999}
_BATCH, _TURN = 32, 10


def our_run(splits: Splits, given: argparse.Namespace, seed: int, **options: Any) -> tuple[float, float]:
    options |= {"select": "none", "epochs": given.epochs, "precision": given.precision, "seed": seed}
    metrics = tabs.train(splits.train, splits.dev, model=given.model, **options).metrics
    return metrics["seconds"]["total"], metrics["dev"]["f1"]


def trainer_run(
    splits: Splits, given: argparse.Namespace, seed: int, callbacks: list | None = None, **options: str
) -> tuple[float, float]:
    """With our batch size, learning rate and warm-up."""
    tagger = stock.student(given.model, splits, seed)
    metrics = stock.train(
        tagger,
        splits,
        callbacks,
        num_train_epochs=given.epochs,
        per_device_train_batch_size=_BATCH,
        learning_rate=tagger.student.learning_rate,
        warmup_steps=len(splits.train) // _BATCH // 10,
        bf16=given.precision == "bf16",
        use_cpu=True,
        seed=seed,
        **options,
    )
    return metrics["seconds"]["total"], metrics["dev"]["f1"]


def peak_memory() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB"


def race(loops: dict[str, Loop], splits: Splits, given: argparse.Namespace) -> list[list[str]]:
    """The loops take turns, so that a slow spell of the machine does not fall on one of them."""
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in loops}
    for seed in range(given.seeds):
        for name, run in loops.items():
            results[name].append(run(splits, given, seed))
            print(f"{name}, seed {seed}: {results[name][-1]}, {peak_memory()} so far", file=sys.stderr, flush=True)
    first = mean(seconds for seconds, _ in next(iter(results.values()))) / given.epochs
    rows = [["Loop", "Seconds an epoch", "The first takes", f"Dev F1 after {given.epochs:g} epochs"]]
    for name, found in results.items():
        epoch, f1 = Spread.of([seconds / given.epochs for seconds, _ in found]), Spread.of([100 * f for _, f in found])
        rows.append([name, f"{epoch:.1f}", f"{first / epoch.mean:.0%}", f"{f1:.2f}"])
    return rows


def compare_trainer(splits: Splits, given: argparse.Namespace) -> list[list[str]]:
    grouped = partial(trainer_run, train_sampling_strategy="group_by_length")
    loops = {"tabs": our_run, "Trainer, grouped by length": grouped}
    return race(loops | ({"Trainer": trainer_run} if given.ungrouped else {}), splits, given)


class _Turns(transformers.TrainerCallback):
    """After every few of Trainer's steps, as many of ours."""

    def __init__(self, pauses: Iterator[loop.Pause]) -> None:
        self.pauses, self.seconds = pauses, 0.0

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step % _TURN == 0:
            began = time.perf_counter()
            list(islice(self.pauses, _TURN))
            self.seconds += time.perf_counter() - began


def compare_turns(splits: Splits, given: argparse.Namespace) -> list[list[str]]:
    """On a shared machine, whose speed drifts from minute to minute, this gives the steadier ratio."""
    options = {"model": given.model, "select": "none", "epochs": given.epochs, "precision": given.precision}
    training = set_up(splits, recipe_from(options))

    def off_our_clock() -> Iterator[loop.Pause]:
        for pause in loop.pauses(training):
            with training.selection.clock.paused():
                yield pause

    turns = _Turns(off_our_clock())
    both, _ = trainer_run(splits, given, 0, [turns], train_sampling_strategy="group_by_length")
    list(turns.pauses)
    ours, theirs = training.selection.progress.seconds / given.epochs, (both - turns.seconds) / given.epochs
    header = ["Seconds an epoch: tabs", "Trainer, grouped by length", "tabs takes"]
    return [header, [f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.0%}"]]


def compare_recipes(splits: Splits, given: argparse.Namespace) -> list[list[str]]:
    recipes = {
        "the defaults": {},
        "batch 16": {"batch_size": 16},
        "--no-fit-head": {"fit_head": False},
        "--no-fit-head --schedule linear --beta2 0.999": PLAIN_RECIPE,
    }
    return race({name: partial(our_run, **options) for name, options in recipes.items()}, splits, given)


def compare_scale(splits: Splits, given: argparse.Namespace) -> list[list[str]]:
    def note_epoch(epoch: dict) -> None:
        rows[-1].append(f"{epoch['seconds']:.1f} s, {peak_memory()}")

    rows = [["Sentences", "Epoch 1", "Epoch 2", "Epoch 3"]]
    for copies in (1, 10):
        larger = replace(splits.train, sentences=splits.train.sentences * copies)
        rows.append([f"{len(larger):,}"])
        tabs.train(larger, splits.dev, model=given.model, epochs=3, precision=given.precision, on_epoch=note_epoch)
    return rows


def main() -> None:
    comparisons = {
        "trainer": compare_trainer,
        "turns": compare_turns,
        "recipes": compare_recipes,
        "scale": compare_scale,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparison", choices=list(comparisons))
    parser.add_argument("--train", required=True)
    parser.add_argument("--dev", required=True)
    parser.add_argument("--model", default=TINY_BERT)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--epochs", type=float, default=2)
    parser.add_argument("--seeds", type=flags.positive, default=3)
    parser.add_argument("--ungrouped", action="store_true", help="also race Trainer with its own defaults")
    parser.set_defaults(test=None)
    given = parser.parse_args()
    header, *rows = comparisons[given.comparison](flags.splits(given), given)
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
