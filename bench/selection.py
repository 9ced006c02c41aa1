"""`tabs train` with `auto` against all data, at several lengths. Each run is saved as it ends, and skipped once saved.

python -m bench.selection [ROW ...] --corpora FOLDER [--seeds N]       # by default every row
"""

import argparse
import json
import math
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import numpy as np

from bench import corpora, machine
from bench.markdown import markdown_table
from bench.race import MINI, TINY
from tabs.data.corpus import ReadOptions
from tabs.data.splits import read_splits
from tabs.reports import time_to_score
from tabs.reports.comparison import ALL_DATA, Run, groups
from tabs.training import loop
from tabs.training.final_metrics import conclude
from tabs.training.recipe import recipe_from
from tabs.training.setup import set_up
from tabs.training.validation import ToScore

RESULTS = Path(__file__).parent / "results" / "selection"
BERT = "google-bert/bert-base-cased"
_SMALL_BILSTM = {"embedding_size": 64, "hidden_size": 64, "layers": 1, "char_features": 32}


class Row(NamedTuple):
    title: str
    model: str
    task: str
    epochs: tuple[float, ...]
    seeds: int = 3
    sentences: int | None = None

    @property
    def runs(self) -> list[tuple[float, str]]:
        """By length, so that the sides take turns."""
        return list(product(self.epochs, ["auto", ALL_DATA]))

    @property
    def longest(self) -> list[tuple[float, str]]:
        return [(max(self.epochs), side) for side in (ALL_DATA, "auto")]


ROWS = {
    "conll": Row("MiniLM, CoNLL-2003", MINI, "conll", (1, 3)),
    "misc": Row("MiniLM, MISC only", MINI, "misc", (1, 3)),
    "spanish": Row("MiniLM, Spanish", MINI, "spanish", (1, 3), seeds=2),
    "wnut": Row("MiniLM, WNUT-17", MINI, "wnut", (2, 6), seeds=10),
    "penn": Row("MiniLM, Penn tags", MINI, "penn", (0.5, 2), seeds=2),
    "bilstm": Row("small BiLSTM, CoNLL-2003", "bilstm", "conll", (0.1, 1, 5)),
    "tiny": Row("tiny BERT, CoNLL-2003", TINY, "conll", (0.1, 1, 5)),
    **{
        f"{key}-{size}": Row(f"{name}, {size:,} sentences", model, "conll", (3, 8), sentences=size)
        for key, name, model in (("mini", "MiniLM", MINI), ("tiny", "tiny BERT", TINY))
        for size in (300, 1500)
    },
    "bert": Row("BERT-base, CoNLL-2003", BERT, "conll", (1, 3), seeds=1),
}


def saved(path: Path) -> list[dict[str, Any]]:
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else []


def measure(row: Row, path: Path, folder: Path, seeds: int, processor: str) -> None:
    """A seed that another processor left unfinished starts again, since its times are compared with each other."""
    data, runs = corpora.splits(row.task, folder, row.sentences), saved(path)
    for seed in range(min(seeds, row.seeds)):
        if sum(run["seed"] == seed for run in runs) < len(row.runs):
            runs = [run for run in runs if run["seed"] != seed or run["processor"] == processor]
        for epochs, select in row.runs:
            key = {"select": select, "epochs": epochs, "seed": seed}
            if any(key.items() <= run.items() for run in runs):
                continue
            metrics = _trained(data, row, key, with_test=(epochs, select) in row.longest)
            scores = {split: {"f1": metrics[split]["f1"]} for split in ("dev", "test") if metrics[split]}
            counts = {name: metrics[name] for name in ("seconds", "steps", "selecting_steps", "entities")}
            runs.append(key | scores | counts | {"processor": processor})
            path.write_text("[\n" + ",\n".join(map(json.dumps, runs)) + "\n]\n", encoding="utf-8")
            print(row.title, runs[-1], flush=True)


def _trained(data: list[Any], row: Row, flags: dict[str, Any], with_test: bool) -> dict[str, Any]:
    """The metrics of `tabs.train`. No dev score steers these runs, so the whole set is scored only at the end."""
    splits = read_splits(*data, ReadOptions(), flags["seed"])
    sizes = _SMALL_BILSTM if row.model == "bilstm" else {}
    training = set_up(splits, recipe_from({"model": row.model, **flags, **sizes}))
    few = ToScore(training.tagger, replace(splits.dev, sentences=splits.dev.sentences[:8]), splits.has_entities, True)
    for _ in loop.pauses(replace(training, dev=few)):
        pass
    return conclude(training if with_test else replace(training, splits=replace(splits, test=None)), None)[0]


def table() -> str:
    header = ["Student, corpus", "Seeds", "Times sooner", "Least lead in the same time", "Epochs"]
    header += ["Seconds", "Dev F1", "Test F1"]
    return markdown_table(header, [cells for name in ROWS if (cells := _cells(name))])


def _cells(name: str) -> list[str] | None:
    """Only the seeds whose runs have all ended count."""
    row, found = ROWS[name], saved(RESULTS / f"{name}.json")
    seeds = [seed for seed in range(row.seeds) if sum(run["seed"] == seed for run in found) == len(row.runs)]
    runs = [Run(run["select"], str(run["epochs"]), run["seed"], run) for run in found if run["seed"] in seeds]
    if not runs:
        return None
    longest = [[run.metrics for run in runs if run[:2] == (side, str(epochs))] for epochs, side in row.longest]
    seconds = " / ".join(f"{mean(run['seconds']['total'] for run in side):,.0f}" for side in longest)
    scores = [
        " / ".join(f"{100 * mean(run[split]['f1'] for run in side):.2f}" for side in longest)
        for split in ("dev", "test")
    ]
    selects = any(run.metrics["selecting_steps"] for run in runs)
    gain = [_times_sooner(runs), _least_lead(runs)] if selects else ["never selects", _difference(runs)]
    return [
        row.title,
        str(len(seeds)),
        *gain,
        f"{max(row.epochs):g}",
        seconds if selects else "–",
        *scores,
    ]


def _difference(runs: list[Run]) -> str:
    """Where `auto` never selects, its runs should be all data's, to the last digit."""
    ours, theirs = ([run.metrics["dev"]["f1"] for run in runs if run.policy == side] for side in ("auto", ALL_DATA))
    return "the same runs" if ours == theirs else f"{100 * (mean(ours) - mean(theirs)):+.2f}"


def _times_sooner(runs: list[Run]) -> str:
    theirs, ours = (time_to_score.arrival(runs, side, time_to_score.near_the_best(runs)) for side in (ALL_DATA, "auto"))
    if theirs is None or ours is None:
        return "does not get there"
    bound = {(True, False): "at least ", (False, True): "at most ", (True, True): "about "}
    return f"{bound.get((ours.is_bound, theirs.is_bound), '')}{theirs.seconds / ours.seconds:.2f}"


def _least_lead(runs: list[Run]) -> str:
    """Of `auto`'s runs over all data's curve. If all are shorter than that curve, its start gives a bound."""
    curves = [
        sorted((math.log(group.seconds.mean), group.f1.mean) for group in groups(runs) if group.policy == side)
        for side in (ALL_DATA, "auto")
    ]
    (times, scores), ours = zip(*curves[0], strict=True), curves[1]
    if leads := [score - np.interp(time, times, scores) for time, score in ours if time >= times[0]]:
        return f"{min(leads):+.2f}"
    return f"at least {ours[-1][1] - scores[0]:+.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--corpora", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=10, help="at most so many for each row")
    parser.add_argument("--out", type=Path, default=RESULTS)
    given = parser.parse_args()
    if unknown := set(given.rows) - set(ROWS):
        parser.error(f"no row is named {min(unknown)!r}; there are {', '.join(ROWS)}")
    given.out.mkdir(parents=True, exist_ok=True)
    processor = machine.processor()
    for name in given.rows:
        measure(ROWS[name], given.out / f"{name}.json", given.corpora, given.seeds, processor)


if __name__ == "__main__":
    main()
