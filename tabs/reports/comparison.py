"""What several runs show: means over seeds, whether selection beat all data, and how much sooner it got to a score."""

import csv
import io
import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import mean, stdev
from typing import Any, NamedTuple

from tabs.reports.text import score_name

ALL_DATA = "none"
FULL = "all epochs"
COLUMNS = ("policy", "budget", "seed", "dev_f1", "test_f1", "steps", "seconds", "select_seconds", "delta")
_TRAINING_COLUMNS = {"dev": "training_f1", "test": "training_f1_on_test"}
_NEAR_F1, _NEAR_ACCURACY, _FAR = 0.5, 0.2, 2.0  # points below the best that all data reaches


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
    """Writes a sentence for each policy, comparing it with training on all data for the same time."""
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
    """No cell holds a user's text, so none can pass for a spreadsheet's formula."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_columns(runs[0].metrics.get("training_scores", ())))
    for policy, budget, seed, metrics in runs:
        dev, test, steps, seconds = metrics["dev"]["f1"], metrics["test"], metrics["steps"], metrics["seconds"]
        cost = [steps, seconds["total"], seconds["select"], delta(100 * dev, steps)]
        writer.writerow([policy, budget, seed, dev, test and test["f1"], *cost])
    return text.getvalue()


class Arrival(NamedTuple):
    cost: float  # seconds or steps
    is_bound: bool  # the shortest run was already there, so a shorter one might be too


def arrival(runs: Sequence[Run], policy: str, score: float) -> Arrival | None:
    """After how many seconds a policy reaches `score`, going by the means over the seeds."""
    curve = sorted((group.seconds.mean, group.f1.mean) for group in groups(runs) if group.policy == policy)
    return crossing(curve, score)


def crossing(curve: Sequence[tuple[float, float]], score: float) -> Arrival | None:
    """Finds the cost at which (cost, score) points first reach `score`. Cost is interpolated on a log scale."""
    for at, (cost, reached) in enumerate(curve):
        if reached >= score:
            if at == 0:
                return Arrival(cost, True)
            earlier, before = curve[at - 1]
            return Arrival(math.pow(cost / earlier, (score - before) / (reached - before)) * earlier, False)
    return None


def near_the_best(runs: Sequence[Run]) -> float:
    return _best(runs) - (_NEAR_F1 if runs[0].metrics["entities"] else _NEAR_ACCURACY)


def times_to_score(runs: Sequence[Run]) -> list[str]:
    """Writes two sentences for each policy: for a score near the best of all data, and for one well below it."""
    best, name = _best(runs), score_name(runs[0].metrics)
    return [
        f"To {name} {score:.2f}, {best - score:.3g} below all data's best: {_ratio(runs, policy, score)}."
        for policy in dict.fromkeys(run.policy for run in runs if run.policy != ALL_DATA)
        for score in (near_the_best(runs), best - _FAR)
    ]


def _best(runs: Sequence[Run]) -> float:
    return max(group.f1.mean for group in groups(runs) if group.policy == ALL_DATA)


def _ratio(runs: Sequence[Run], policy: str, score: float) -> str:
    theirs, ours = arrival(runs, ALL_DATA, score), arrival(runs, policy, score)
    assert theirs is not None
    if ours is None:
        return f"{policy} does not get there, and all data does within {theirs.cost:.1f} s"
    if ours.is_bound and theirs.is_bound:
        return f"the shortest runs of {policy} and all data are both there already; add a shorter budget"
    bound = "at least " if ours.is_bound else "at most " if theirs.is_bound else ""
    times = f"{ours.cost:.1f} s against {theirs.cost:.1f} s; {_spread(runs, policy, score)}"
    return f"{policy} is {bound}{theirs.cost / ours.cost:.2f} times sooner ({times})"


def _spread(runs: Sequence[Run], policy: str, score: float) -> str:
    seeds, ratios = {run.seed for run in runs}, []
    if len(seeds) == 1:
        return "one seed cannot show the noise"
    for seed in seeds:
        own = [run for run in runs if run.seed == seed]
        if (theirs := arrival(own, ALL_DATA, score)) and (ours := arrival(own, policy, score)):
            ratios.append(theirs.cost / ours.cost)
    if not ratios:
        return "in no single seed do both get there"
    among = "seed by seed" if len(ratios) == len(seeds) else f"in the {len(ratios)} of {len(seeds)} seeds where both do"
    return f"{min(ratios):.2f} to {max(ratios):.2f} {among}"
