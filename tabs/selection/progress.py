"""How far a run has come, by epochs or time. The learning rate and the run's end follow from that."""

import math
from typing import NamedTuple

from tabs.selection.epoch_record import EpochRecord, Saved


class Limits(NamedTuple):
    epochs: float = math.inf
    seconds: float = math.inf


class Progress:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.history: list[EpochRecord] = []  # a record for each epoch that has begun
        self.record = EpochRecord(1, 0)  # the current epoch's, or between epochs the next one's
        self.planned = False  # whether that epoch's sentences were chosen; false once the run is over
        self.epochs_done = self.steps = 0
        self.rows = 0  # the sentences that this process has trained on in this epoch
        self.within = 0.0  # the share of this epoch that is done
        self.seconds = 0.0
        self.last_share = 1.0  # how much of the last closed epoch was done; below 1 if a limit ended the run in it

    @property
    def done(self) -> float:
        """The share of the run that is done, by epochs or by time, whichever is further."""
        reached = (self.epochs_done + self.within, self.seconds)
        return min(1.0, max(part / limit for part, limit in zip(reached, self.limits, strict=True)))

    @property
    def finished(self) -> bool:
        return self.done >= 1 or self.record.sentences == 0

    def saved(self, corpus: int, processes: int) -> Saved:
        """Compares the run with as many epochs on all `corpus` sentences, in batches of the first epoch's size."""
        records = [record for record in self.history if record.steps and record.sentences]
        if not records:
            return Saved()
        *trained, last = (float(record.sentences) for record in records)
        is_open = records[-1] is self.record
        trained.append(min(last, self.rows * processes) if is_open else self.last_share * last)
        planned = (len(records) - 1 + (self.within if is_open else self.last_share)) * corpus
        steps = sum(record.steps for record in records)
        planned_steps = max(steps, planned * records[0].steps / trained[0])  # the estimate is low under `drop_last`
        return Saved(steps, round(planned_steps), round(sum(trained)), round(planned))

    def open_epoch(self) -> None:
        if self.record.sentences and not (self.history and self.history[-1] is self.record):
            self.history.append(self.record)

    def advance(self, rows: int, within: float, seconds: float) -> None:
        """Counts one step on `rows` sentences, after which the share `within` of the epoch is done."""
        self.steps += 1
        self.record.steps += 1
        self.rows += rows
        self.within = within
        self.count(seconds, self.record)

    def count(self, seconds: float, record: EpochRecord) -> None:
        self.seconds += seconds
        record.seconds += seconds

    def close_epoch(self) -> None:
        self.last_share = self.within if self.done >= 1 and self.within else 1.0
        self.epochs_done += 1
        self.record, self.rows, self.within = EpochRecord(self.epochs_done + 1, 0), 0, 0.0


def scheduled_share(schedule: str, done: float, step: int, warmup_steps: int) -> float:
    """The learning rate as a share of its peak. "held" stays at the peak for the first half of the run."""
    if schedule == "constant":
        return 1.0
    decay = min(1.0, 2 * (1 - done)) if schedule == "held" else 1 - done
    return min(1.0, (step + 1) / (warmup_steps + 1)) * decay
