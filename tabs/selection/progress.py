"""How far a run has come, by epochs, time or sentences. The learning rate and the run's end follow from that."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tabs.selection.epoch_record import EpochRecord

_DECAYS: dict[str, Callable[[float], float]] = {
    "held": lambda done: min(1.0, 2 * (1 - done)),
    "linear": lambda done: 1 - done,
}


class Limits(NamedTuple):
    epochs: float = math.inf
    seconds: float = math.inf
    visits: float = math.inf  # sentences trained on


class Progress:
    def __init__(self, limits: Limits, is_open_ended: bool = False) -> None:
        self.limits, self.is_open_ended = limits, is_open_ended
        self.history: list[EpochRecord] = []  # of the epochs that were opened
        self.record = EpochRecord(1, 0)  # of the epoch that is under way, or comes next
        self.planned = False  # whether its sentences were chosen; they are not once the run is over
        self.epochs_done = self.steps = 0
        self.rows = 0  # that this process has trained on in this epoch
        self.within = 0.0  # the share of this epoch that is done
        self.seconds = 0.0
        self.earlier_visits = 0

    @property
    def done(self) -> float:
        """From 0 to 1, by the limit that is nearest."""
        visits = self.earlier_visits + self.within * self.record.sentences
        reached = (self.epochs_done + self.within, self.seconds, visits)
        return min(1.0, max(part / limit for part, limit in zip(reached, self.limits, strict=True)))

    @property
    def finished(self) -> bool:
        return self.done >= 1 or self.record.sentences == 0

    def end_by(self, epochs: float) -> None:
        """Unless the user has said how long to train."""
        if self.is_open_ended:
            self.limits = self.limits._replace(epochs=min(self.limits.epochs, epochs))

    def open_epoch(self) -> None:
        if self.record.sentences and not (self.history and self.history[-1] is self.record):
            self.history.append(self.record)

    def advance(self, rows: int, within: float, seconds: float) -> None:
        """By one step."""
        self.steps += 1
        self.record.steps += 1
        self.rows += rows
        self.within = within
        self.count(seconds, self.record)

    def count(self, seconds: float, record: EpochRecord) -> None:
        self.seconds += seconds
        record.seconds += seconds

    def close_epoch(self) -> None:
        self.epochs_done += 1
        self.earlier_visits += self.record.sentences
        self.record, self.rows, self.within = EpochRecord(self.epochs_done + 1, 0), 0, 0.0


def rate_factor(schedule: str, done: float, step: int, warmup_steps: int) -> float:
    """The share of its peak that the learning rate has."""
    if schedule == "constant":
        return 1.0
    return min(1.0, (step + 1) / (warmup_steps + 1)) * _DECAYS[schedule](done)
