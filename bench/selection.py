"""`tabs train` with `auto` against all data, counted in steps. Each run is saved as it ends, and skipped once saved.

python -m bench.selection [ROW ...] --corpora FOLDER [--seeds N ...]       # by default every row and seed

No run is timed, so several rows or seeds may run side by side.
"""

import argparse
import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import mean, variance
from typing import Any, NamedTuple

from bench import corpora
from bench.markdown import markdown_table
from bench.race import MINI, TINY
from tabs.data.corpus import ReadOptions
from tabs.data.splits.division import read_splits
from tabs.reports.comparison import ALL_DATA, crossing
from tabs.training import loop
from tabs.training.final_metrics import conclude
from tabs.training.recipe import recipe_from
from tabs.training.setup import Training, set_up
from tabs.training.validation import ToScore

RESULTS = Path(__file__).parent / "results" / "selection"
_SMALL_BILSTM = {"embedding_size": 64, "hidden_size": 64, "layers": 1, "char_features": 32}
_INFOBATCH_SHARE = 0.62  # of the sentences in its later epochs: three quarters are below the mean loss, and half stay


class Run(NamedTuple):
    select: str
    epochs: float  # with `matched`, those of the run of `auto` whose steps it gets
    matched: bool = False


class Row(NamedTuple):
    title: str
    model: str
    task: str
    epochs: tuple[int, ...]  # of `auto`; all data gets the steps of each
    seeds: int = 3
    whole: tuple[int, ...] = ()  # epochs of further runs on all data
    near: float | None = None  # points below all data's best, for the table of steps to that score
    rivals: tuple[str, ...] = ()  # further policies, at the steps of `auto`'s last run
    sentences: int | None = None

    def runs(self) -> Iterator[Run]:
        for epochs in self.epochs:
            yield from (Run("auto", epochs), Run(ALL_DATA, epochs, matched=True))
        yield from (Run(ALL_DATA, epochs) for epochs in self.whole)
        yield from (Run(rival, self.epochs[-1], matched=True) for rival in self.rivals)


ROWS = {
    "conll": Row("MiniLM, CoNLL-2003", MINI, "conll", (3, 10), whole=(5, 10), near=0.3, rivals=("random", "infobatch")),
    "misc": Row("MiniLM, MISC only", MINI, "misc", (3, 10), whole=(5,), near=1),
    "penn": Row("MiniLM, Penn tags", MINI, "penn", (3,)),
    "wnut": Row("MiniLM, WNUT-17", MINI, "wnut", (10,)),
    "mini-300": Row("MiniLM, 300 sentences", MINI, "conll", (10,), whole=(10,), sentences=300),
    "tiny": Row("tiny BERT, CoNLL-2003", TINY, "conll", (10,)),
    "bilstm": Row("small BiLSTM, CoNLL-2003", "bilstm", "conll", (5,)),
    "bilstm-30": Row("small BiLSTM, CoNLL-2003", "bilstm", "conll", (30,), seeds=2, whole=(30,)),
}


def saved(path: Path, run: Run) -> dict[int, dict[str, Any]]:
    """The saved results of a run, by their seeds."""
    found = map(json.loads, path.read_text(encoding="utf-8").splitlines()) if path.exists() else ()
    return {each["seed"]: each for each in found if run._asdict().items() <= each.items()}


def measure(row: Row, path: Path, folder: Path, seed: int) -> None:
    for run in row.runs():
        if seed in saved(path, run):
            continue
        flags = _like(saved(path, Run("auto", run.epochs))[seed], run.select) if run.matched else {"epochs": run.epochs}
        metrics = _trained(row, folder, flags | {"select": run.select, "seed": seed})
        result = run._asdict() | {"seed": seed, "dev_f1": 100 * metrics["dev"]["f1"], **metrics["saved"]}
        with path.open("a", encoding="utf-8") as file:
            print(json.dumps(result | {"by_epoch": [epoch["sentences"] for epoch in metrics["epochs"]]}), file=file)


def _like(ours: dict[str, Any], select: str) -> dict[str, float]:
    """The flags that give a policy about the steps of our run, with a schedule that decays in them."""
    share = ours["steps"] / ours["planned_steps"]
    if select == "random":
        return {"epochs": ours["epochs"], "keep": share}
    passes = share * ours["epochs"]
    return {"epochs": 1 + (passes - 1) / _INFOBATCH_SHARE if select == "infobatch" else passes}


def _trained(row: Row, folder: Path, flags: dict[str, Any]) -> dict[str, Any]:
    """The metrics of `tabs.train`."""
    splits = read_splits(*corpora.splits(row.task, folder, row.sentences), ReadOptions(), flags["seed"])
    sizes = _SMALL_BILSTM if row.model == "bilstm" else {}
    training = set_up(splits, recipe_from({"model": row.model, **flags, **sizes}))
    for _ in unscored_pauses(training):
        pass
    return conclude(replace(training, splits=replace(splits, test=None)), None)[0]


def unscored_pauses(training: Training) -> Iterator[loop.Pause]:
    """No dev score steers these runs, so each epoch is scored on one sentence, and the whole set only at the end."""
    splits = training.splits
    one = ToScore(training.tagger, replace(splits.dev, sentences=splits.dev.sentences[:1]), splits.has_entities, True)
    return loop.pauses(replace(training, dev=one))


def _ended(name: str, *runs: Run) -> list[list[dict[str, Any]]]:
    """For each run, its results on the seeds that all of them have."""
    found = [saved(RESULTS / f"{name}.jsonl", run) for run in runs]
    return [[own[seed] for seed in sorted(set(own).intersection(*found))] for own in found]


def _mean(results: list[dict[str, Any]], name: str) -> float:
    return mean(result[name] for result in results)


def _difference(ours: list[dict[str, Any]], theirs: list[dict[str, Any]]) -> str:
    difference = f"{_mean(ours, 'dev_f1') - _mean(theirs, 'dev_f1'):+.2f}"
    if len(ours) < 2:
        return difference
    variances = (variance(result["dev_f1"] for result in side) / len(side) for side in (ours, theirs))
    return f"{difference} ± {math.sqrt(sum(variances)):.2f}"


def _side_by_side(matched: bool) -> str:
    rows = []
    for name, row in ROWS.items():
        for rival in (run for run in row.runs() if run.select != "auto" and run.matched == matched):
            ours, theirs = _ended(name, Run("auto", rival.epochs), rival)
            if ours:
                steps = [_mean(side, "steps") for side in (ours, theirs)]
                gist = "all data" if rival.select == ALL_DATA else f"`{rival.select}`"
                cells = [
                    row.title,
                    f"{rival.epochs:g}",
                    str(len(ours)),
                    gist if matched else f"{1 - steps[0] / steps[1]:.0%}",
                ]
                scores = " / ".join(f"{_mean(side, 'dev_f1'):.2f}" for side in (ours, theirs))
                rows.append([*cells, f"{steps[0]:,.0f} / {steps[1]:,.0f}", scores, _difference(ours, theirs)])
    header = [
        "Student, corpus",
        "Epochs of `auto`" if matched else "Epochs",
        "Seeds",
        "Rival" if matched else "Steps saved",
    ]
    sides = f"`auto` / {'rival' if matched else 'all data'}"
    return markdown_table([*header, f"Steps, {sides}", f"Dev score, {sides}", "Difference"], rows)


def steps_to_the_score() -> str:
    rows = []
    for name, row in ROWS.items():
        runs = [run for run in row.runs() if run.select in ("auto", ALL_DATA)]
        if row.near is None or not (results := _ended(name, *runs))[0]:
            continue
        points = [
            (run.select, _mean(own, "steps"), _mean(own, "dev_f1")) for run, own in zip(runs, results, strict=True)
        ]
        curves = [sorted(point[1:] for point in points if point[0] == side) for side in (ALL_DATA, "auto")]
        score = max(reached for _, reached in curves[0]) - row.near
        theirs, ours = (crossing(curve, score) for curve in curves)
        assert theirs is not None
        steps = [
            f"{'at most ' * side.is_bound}{side.cost:,.0f}" if side else "does not get there" for side in (theirs, ours)
        ]
        rows.append(
            [row.title, str(len(results[0])), f"{score:.2f}", *steps, f"{theirs.cost / ours.cost:.2f}" if ours else "–"]
        )
    return markdown_table(["Student, corpus", "Seeds", "Dev F1", "Steps of all data", "Steps of `auto`", "Ratio"], rows)


TABLES = {
    "same-epochs": lambda: _side_by_side(matched=False),
    "same-steps": lambda: _side_by_side(matched=True),
    "steps-to-the-score": steps_to_the_score,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--corpora", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--out", type=Path, default=RESULTS)
    given = parser.parse_args()
    if unknown := set(given.rows) - set(ROWS):
        parser.error(f"no row is named {min(unknown)!r}; there are {', '.join(ROWS)}")
    given.out.mkdir(parents=True, exist_ok=True)
    for name in given.rows:
        for seed in given.seeds or range(ROWS[name].seeds):
            measure(ROWS[name], given.out / f"{name}.jsonl", given.corpora, seed)
    print(steps_to_the_score())


if __name__ == "__main__":
    main()
