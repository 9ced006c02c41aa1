"""What a set of runs says: means over seeds, and whether selection beat simply training for less time."""

import csv
import io
from collections import defaultdict
from collections.abc import Sequence
from statistics import mean, stdev
from typing import Any, NamedTuple

from tabs.reports.text import score_name

ALL_DATA = "none"
FULL = "all epochs"
COLUMNS = ("policy", "budget", "seed", "dev_f1", "test_f1", "steps", "seconds", "select_seconds", "delta")
_TRAINING_COLUMNS = {"dev": "training_f1", "test": "training_f1_on_test"}


class Run(NamedTuple):
    policy: str
    budget: str
    seed: int
    metrics: dict[str, Any]


class Spread(NamedTuple):
    mean: float
    deviation: float  # 0 for one seed

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}}" + (f" ± {self.deviation:{spec}}" if self.deviation else "")

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(mean(values), stdev(values) if len(values) > 1 else 0.0)


class Group(NamedTuple):
    """One policy at one budget, over the seeds."""

    policy: str
    budget: str
    runs: list[Run]
    f1: Spread  # on dev, in percent
    seconds: Spread
    steps: Spread

    @property
    def name(self) -> str:
        return f"{self.policy} ({self.budget})" if self.budget else self.policy


def delta(f1_percent: float, steps: float) -> float:
    """The paper's F1 per iteration."""
    return 100 * f1_percent / max(steps, 1)  # a budget can end before the first step


def groups(runs: Sequence[Run]) -> list[Group]:
    by_key = defaultdict(list)
    for run in runs:
        by_key[run.policy, run.budget].append(run)
    return [
        Group(
            *key,
            members,
            Spread.of([100 * run.metrics["dev"]["f1"] for run in members]),
            Spread.of([run.metrics["seconds"]["total"] for run in members]),
            Spread.of([run.metrics["steps"] for run in members]),
        )
        for key, members in by_key.items()
    ]


def summary_rows(found: Sequence[Group]) -> list[list[str]]:
    rows = [["policy", "budget", "seeds", score_name(found[0].runs[0].metrics), "seconds", "steps", "δ"]]
    for group in found:
        cost = [f"{group.seconds.mean:.1f}", f"{group.steps.mean:.0f}", f"{delta(group.f1.mean, group.steps.mean):.2f}"]
        rows.append([group.policy, group.budget, str(len(group.runs)), f"{group.f1:.2f}", *cost])
    return rows


def verdicts(found: Sequence[Group]) -> list[str]:
    """A sentence for each policy, against all data in the same time."""
    rivals = {group.budget: group for group in found if group.policy == ALL_DATA}
    lines = []
    for group in (group for group in found if group.policy != ALL_DATA):
        rival = rivals[group.budget]
        lead, spread = group.f1.mean - rival.f1.mean, max(group.f1.deviation, rival.f1.deviation)
        if len(group.runs) == 1:
            caveat = ", but one seed cannot show the noise"
        else:
            caveat = f", {'within' if abs(lead) <= spread else 'beyond'} the seeds' spread of {spread:.2f}"
        if lead > 0:
            lines.append(f"{group.name} beats all data in the same time by {lead:.2f}{caveat}.")
        elif lead < 0:
            lines.append(f"All data in the same time wins: it beats {group.name} by {-lead:.2f}{caveat}.")
        else:
            lines.append(f"{group.name} ties with all data in the same time.")
    return lines


def is_header(line: str) -> bool:
    return any(line == ",".join(_columns(splits)) for splits in ([], ["dev"], ["test"], ["dev", "test"]))


def _columns(training_scores: Sequence[str]) -> list[str]:
    renamed = {f"{split}_f1": _TRAINING_COLUMNS[split] for split in training_scores}
    return [renamed.get(name, name) for name in COLUMNS]


def as_csv(runs: Sequence[Run]) -> str:
    """No cell holds a user's text."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_columns(runs[0].metrics.get("training_scores", ())))
    for policy, budget, seed, metrics in runs:
        dev, test, steps, seconds = metrics["dev"]["f1"], metrics["test"], metrics["steps"], metrics["seconds"]
        writer.writerow(
            [
                policy,
                budget,
                seed,
                dev,
                test and test["f1"],
                steps,
                seconds["total"],
                seconds["select"],
                delta(100 * dev, steps),
            ]
        )
    return text.getvalue()
