"""Gives each epoch's sentences to a DataLoader, and tells from the loader's calls where an epoch ends."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Sampler

from tabs.errors import InputError
from tabs.integrations.accelerate_loops import Batching, batching_of
from tabs.integrations.known_rows import Verdicts
from tabs.integrations.row_keys import NOBODY
from tabs.selection.selection import DEFAULT_EPOCHS, Scan, Selection

Batcher = Callable[[list[int]], Iterable[Sequence[int]]]

_UNOBSERVED = "an epoch passed without selector.observe(labels), so it is repeated"
_REOPENED = (
    "the loader was opened again in the middle of an epoch, after a `break` or for a second pass, and gives the rest "
    "of that epoch. Call selector.end_epoch() after a break that ends an epoch, and use another loader for other passes"
)
_SKIPPED = (
    "batches of the resumed epoch were never observed. The selector resumes at its own place, so leave out "
    "skip_first_batches, or give it a loader that Accelerate has prepared"
)
_NOT_RESUMED = (
    "skip_first_batches skips nothing, since the selector's state was not loaded and it begins anew: "
    "call accelerator.register_for_checkpointing(selector)"
)
_EMPTY = (
    "the run is finished, and every further epoch is empty. Epochs shrink, so a step count that was planned for all "
    "the data, such as max_train_steps, is never reached: stop on selector.finished, and use selector.lr_schedule"
)


@dataclass
class _Epoch:
    """What the tracker knows of one epoch. A place is a position in its `order`."""

    order: list[Any] | None = None  # its indices, or its batches of them
    next_order: list[Any] | None = None  # the next epoch's, if that was needed early to answer `len`
    resumed_at: tuple[int, int] = (0, 0)  # the steps and rows that were trained before a checkpoint was loaded
    opened_at: int = 0  # the place at which the sampler was last opened
    exhausted_at: int | None = None  # the run's step in which the sampler gave out its last item
    ordering_seconds: float = 0.0  # that building the order took, until the clock has counted them


@dataclass(eq=False)
class EpochTracker:
    """A regular loop observes batches in the order in which they left the sampler, however many are prefetched.

    So counting them tells how far the loop has come, and which sentences its next batch should hold.
    """

    selection: Selection
    scan: Scan
    verdicts: Verdicts
    arrange: Callable[[list[int]], Sequence[int]] | None
    shards: bool  # false if Accelerate splits the batches among the processes
    on_draw: Callable[[], None]
    on_finish: Callable[[], None]
    warn: Callable[[str], None]

    def __post_init__(self) -> None:
        self._progress, self._world, self._epoch = self.selection.progress, self.selection.sampler.world, _Epoch()
        self._batcher: Batcher | None = None
        self._device, self._has_indices = torch.device("cpu"), False  # both describe the last batch
        self._drops_last = False  # whether an epoch has ended with less than a batch left over
        self._empty_openings = 0

    def sampler(self) -> Sampler[int]:
        return _Sampler(self._draw_sentences, self._count_sentences)

    def batch_sampler(self, batcher: Batcher) -> Sampler[list[int]]:
        self._batcher, self._epoch.order, self._epoch.next_order = batcher, None, None
        if self._progress.record.steps:
            self._progress.within = self._share_done(self._place)
        return _Sampler(self._draw, self._count)

    def check_is_open(self) -> None:
        if not self.selection.clock.running or not self._epoch.order:
            raise InputError(
                "selector.observe was called, but no batch came from the selector: "
                "pass sampler=selector.sampler to the training DataLoader, in place of shuffle=True"
            )

    def next_ids(self, rows: int) -> Tensor:
        """The sentences that the loop's batch holds if the count is right, or `NOBODY` if no such batch went out."""
        order, place = self._order, self._place
        if place >= len(order):
            ids = []
        elif self._batcher:
            ids = order[place]
        elif self.shards:
            ids = order[place : place + rows]
        else:  # Accelerate deals whole batches in turn, and fills the last ones from where the sampler was opened
            first, start = place + self._world.rank * rows, self._epoch.opened_at
            ids = [order[start + (at - start) % (len(order) - start)] for at in range(first, first + rows)]
        return torch.tensor(ids if len(ids) == rows else [NOBODY] * rows, dtype=torch.int64)

    def advance(self, rows: int, device: torch.device, has_indices: bool) -> None:
        progress, self._device, self._has_indices = self._progress, device, has_indices
        within = self._share_done(self._place_after(progress.record.steps + 1, progress.rows + rows))
        progress.advance(rows, within, self.selection.clock.lap())
        self._check_for_finish()

    def end_epoch(self) -> None:
        selection, progress, epoch = self.selection, self._progress, self._epoch
        if progress.record.steps:
            if not selection.clock.running:
                selection.clock.start()
            rows_are_missing = self._was_gone_through and self._has_a_batch_left
            if self._was_gone_through and not rows_are_missing and self._place < len(self._order):
                self._drops_last = True
            if rows_are_missing and epoch.resumed_at[0]:
                self.warn(_SKIPPED)
            with selection.select_time.running(self._device):
                self.verdicts.end_epoch(rows_are_missing)
            selection.turn_epoch(self.scan, self._device)
            self._epoch = _Epoch(epoch.next_order)
        elif self._is_exhausted and not progress.epochs_done:
            raise InputError(
                "an epoch ended without a batch: call selector.observe(labels) after each forward pass, "
                f"or turn drop_last off if its {progress.record.sentences:,} sentences do not fill a batch"
            )
        elif self._is_exhausted and progress.record.sentences:  # too few for one batch, which the loader then drops
            progress.history.pop()
            progress.record.sentences, epoch.order = 0, None
            selection.sampler.chosen.fill_(False)
        self._check_for_finish()

    def resume(self, at_the_end: bool) -> None:
        """Call this once the selection is restored, with the value that `is_at_the_end` had when it was saved."""
        progress = self._progress
        self._epoch = _Epoch(resumed_at=(progress.record.steps, progress.rows))
        if not progress.planned and progress.done < 1:  # a finished run was given more epochs or time
            self.selection.plan_epoch(self.scan)
        progress.within = max(self._share_done(self._place), at_the_end)

    @property
    def is_at_the_end(self) -> bool:
        """Whether the epoch has no rows left but those that `drop_last` drops."""
        # If the sampler was exhausted some steps ago, a loader that prefetches may yet deliver a short last batch.
        none_will_come = self._drops_last or self._epoch.exhausted_at == self._progress.steps
        return self._progress.within >= 1 or (self._is_exhausted and none_will_come and not self._has_a_batch_left)

    @property
    def resumed_at_the_end(self) -> bool:
        return self._progress.within >= 1 and not self.selection.clock.running

    @property
    def resumed_at(self) -> tuple[int, int]:
        """The steps and rows of the coming epoch that were trained before the checkpoint."""
        return (0, 0) if self.resumed_at_the_end else self._epoch.resumed_at

    @property
    def _order(self) -> list[Any]:
        """Built once an epoch, since a user's batcher may answer differently each time."""
        if self._epoch.order is None:
            began = self.selection.clock.now()
            self._epoch.order = self._new_order(self.selection)
            self._epoch.ordering_seconds = self.selection.clock.now() - began
        return self._epoch.order

    @property
    def _place(self) -> int:
        return self._place_after(self._progress.record.steps, self._progress.rows)

    @property
    def _is_exhausted(self) -> bool:
        return self._epoch.exhausted_at is not None

    @property
    def _has_a_batch_left(self) -> bool:
        """Whether more of the epoch is unobserved than `drop_last` or the end of the run can explain."""
        items_per_step = 1 if self._batcher else self._place / max(1, self._progress.record.steps)
        return self._progress.done < 1 and len(self._order) - self._place > items_per_step - 1

    @property
    def _was_gone_through(self) -> bool:
        """Whether the sampler is exhausted, other than by a pass over the loader that trained on nothing."""
        return self._is_exhausted and (self._place > self._epoch.opened_at or not self._has_a_batch_left)

    def _is_over(self, batching: Batching) -> bool:
        progress, record = self._progress, self._progress.record
        if not record.steps:
            first = progress.history[0] if progress.history else record
            is_less_than_a_batch = record.sentences * first.steps < first.sentences
            return self._is_exhausted and progress.epochs_done > 0 and is_less_than_a_batch
        if batching.skipped_steps == record.steps and not self.selection.clock.running:
            return False  # the loop has resumed in this epoch, and expects its rest, even if that is empty
        rest_is_dropped = batching.drops_last and len(self._order) - self._place < batching.items_per_step
        return progress.within >= 1 or self._was_gone_through or rest_is_dropped

    def _place_after(self, steps: int, rows: int) -> int:
        if self._batcher:
            return steps
        return rows if self.shards else rows * self._world.size

    def _share_done(self, place: int) -> float:
        return min(1.0, place / max(1, len(self._order)))

    def _new_order(self, selection: Selection) -> list[Any]:
        order = selection.sampler.shuffled(selection.progress.epochs_done).tolist()
        if self.arrange and order:
            order = torch.as_tensor(self.arrange(order)).tolist()
        if self._batcher and not self.shards:
            raise InputError("selector.batch_sampler shards its batches itself: use selector.sampler with Accelerate")
        if self._batcher:
            order = [list(map(int, batch)) for batch in self._batcher(order)]
        return self._world.own_part(order) if self.shards else order

    def _coming_order(self) -> list[Any]:
        """The order that opening the sampler would give. This changes nothing, so it never runs a scan to find out."""
        if not self.resumed_at_the_end or self.selection.sampler.needs_scan:
            return self._order
        if self._epoch.next_order is None:
            trial = copy.copy(self.selection)
            trial.sampler, trial.progress = copy.deepcopy((trial.sampler, trial.progress))
            trial.progress.close_epoch()
            trial.plan_epoch(scan=())
            self._epoch.next_order = self._new_order(trial)
        return self._epoch.next_order

    def _open(self, batching: Batching) -> None:
        progress, clock = self._progress, self.selection.clock
        if self._is_exhausted and not progress.steps:
            self.warn(_UNOBSERVED)
        if batching.skipped_steps and not progress.steps:
            self.warn(_NOT_RESUMED)
        if self._is_over(batching):
            clock.stop()  # what the user did since the last batch is not training
            self.end_epoch()
        elif progress.record.steps > self._epoch.resumed_at[0] and not progress.finished and not self._has_indices:
            self.warn(_REOPENED)
        if progress.finished:
            # A loop over a fixed number of epochs may have some left, and any loop needs one opening to find the end.
            self._empty_openings += 1
            planned = progress.limits.epochs if progress.limits.epochs < math.inf else DEFAULT_EPOCHS
            if self._empty_openings > 1 + max(0, planned - progress.epochs_done):
                self.warn(_EMPTY)

    def _draw(self, batching: Batching) -> Iterator[Any]:
        """Yields the rest of the epoch, or the next epoch if this one is over."""
        self._open(batching)
        order, epoch = self._order, self._epoch
        self.selection.clock.start(seconds_ago=epoch.ordering_seconds)
        epoch.opened_at, epoch.exhausted_at, epoch.ordering_seconds = self._place, None, 0.0
        self._progress.open_epoch()
        if batching.skipped_steps:
            # The selector resumes at its own place, so Accelerate gets filler to throw away. That is the epoch's
            # first step, which it also uses to fill the last one.
            epoch.opened_at = 0
            filler = cycle(order[: batching.items_per_step])
            yield from islice(filler, batching.skipped_steps * batching.items_per_step)
        for item in order[self._place :]:
            if self._progress.done >= 1:
                break
            self.on_draw()
            epoch.exhausted_at = None  # a second pass over the loader may have run ahead of this one
            yield item
        epoch.exhausted_at = self._progress.steps
        self._check_for_finish()

    def _draw_sentences(self, batching: Batching) -> Iterator[int]:
        for item in self._draw(batching):
            yield from item if self._batcher else [item]

    def _count(self) -> int:
        return max(0, len(self._coming_order()) - self._place_after(*self.resumed_at))

    def _count_sentences(self) -> int:
        return sum(map(len, self._coming_order()[self.resumed_at[0] :])) if self._batcher else self._count()

    def _check_for_finish(self) -> None:
        progress = self._progress
        is_last_epoch = progress.epochs_done + 1 >= progress.limits.epochs
        if progress.finished or (is_last_epoch and self._drops_last and self.is_at_the_end):
            self.on_finish()


class _Sampler(Sampler[Any]):
    def __init__(self, draw: Callable[[Batching], Iterator[Any]], count: Callable[[], int]) -> None:
        self._draw, self._count = draw, count

    def __iter__(self) -> Iterator[Any]:
        return self._draw(batching_of(self))

    def __len__(self) -> int:
        return self._count()
