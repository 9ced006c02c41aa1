"""Gives each epoch's sentences to a DataLoader, and tells from the loader's calls where an epoch ends."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.utils.data import Sampler

from tabs.errors import InputError
from tabs.integrations.outer_samplers import OuterSamplers
from tabs.integrations.row_order import Batcher, Order
from tabs.integrations.row_tracker import RowTracker
from tabs.selection.assembly import DEFAULT_EPOCHS, Scan, Selection, plan_epoch, turn_epoch

Item = TypeVar("Item")


class EpochTracker:
    def __init__(
        self,
        selection: Selection,
        scan: Callable[[], Scan],
        arrange: Callable[[list[int]], Sequence[int]] | None,
        shards: bool,
        tracker: RowTracker,
        on_draw: Callable[[], None],
    ) -> None:
        self._tracker, self._on_draw = tracker, on_draw
        self._outer, self._empty_openings = OuterSamplers(), 0
        self._opened_at = self._steps_at_opening = 0
        self._last_ids: Tensor | None = None
        self._selection, self._progress, self._scan = selection, selection.progress, scan
        self._arrange, self._shards = arrange, shards
        self._batcher: Batcher | None = None
        self._order: Order | None = None
        self._ahead: Order | None = None  # the next epoch's, if its length was asked for before its turn
        self._device = torch.device("cpu")  # of the last batch
        self._forget_epoch()

    def sampler(self) -> Sampler[int]:
        return _Sampler(self._sentences, self._count_sentences)

    def batch_sampler(self, batcher: Batcher) -> Sampler[list[int]]:
        self._batcher, self._order, self._ahead = batcher, None, None
        if self._progress.record.steps:
            self._find_place()
        return _Sampler(self._batches, self._count_batches)

    def check_is_open(self) -> None:
        if not self._selection.clock.running or self._order is None or not len(self._order.indices):
            raise InputError(
                "selector.observe was called, but no batch came from the selector: "
                "pass sampler=selector.sampler to the training DataLoader, in place of shuffle=True"
            )

    def next_ids(self, rows: int) -> Tensor:
        """By count, the sentences of the batch that the loop is working on."""
        order, position = self._ordered(), self._position
        if not order.has_room(self._progress.record.steps, position, rows):
            unprepared = "" if self._shards else "Accelerate did not prepare the loader (then pass shard=True), or "
            self._tracker.lose(f"{unprepared}the collate function drops or packs rows, or batches are observed twice")
        return order.batch_at(position, rows, self._opened_at)

    def advance(self, ids: Tensor, device: torch.device) -> None:
        progress, rows, self._last_ids, self._device = self._progress, len(ids), ids, device
        within = self._ordered().share_done(progress.record.steps + 1, progress.rows + rows)
        progress.advance(rows, within, self._selection.clock.lap())

    def end_epoch(self) -> None:
        selection, progress = self._selection, self._progress
        if progress.record.steps:
            if not selection.clock.running:
                selection.clock.start()
            self._tracker.end_epoch(rows_are_missing=self._was_gone_through and self._left > self._most_left_over)
            turn_epoch(selection, self._scan(), self._device)
            ahead = self._ahead
            self._forget_epoch()
            self._order = ahead
        elif self._ran_dry and not progress.epochs_done:
            raise InputError("an epoch ended without a batch: call selector.observe(labels) after each forward pass")
        elif self._ran_dry and progress.record.sentences:  # too few for one batch, and the loader drops such a batch
            progress.history.pop()
            progress.record.sentences, self._order = 0, None
            selection.sampler.chosen.fill_(False)

    def resume(self) -> None:
        """After the selection's state was restored."""
        progress = self._progress
        self._forget_epoch()
        self._resumed_at = (progress.record.steps, progress.rows)
        if not progress.planned and progress.done < 1:  # a finished run was given more epochs or time
            plan_epoch(self._selection, self._scan())
        self._find_place()

    @property
    def resumed_at_the_end(self) -> bool:
        return self._progress.within >= 1 and not self._selection.clock.running

    @property
    def resumed_at(self) -> tuple[int, int]:
        """The steps and rows that an earlier process trained of the epoch which comes."""
        return (0, 0) if self.resumed_at_the_end else self._resumed_at

    @property
    def _position(self) -> int:
        return self._ordered().position(self._progress.record.steps, self._progress.rows)

    @property
    def _left(self) -> int:
        return len(self._ordered().indices) - self._position

    @property
    def _most_left_over(self) -> float:
        """Indices that a regular loop may draw and never observe."""
        progress, outer, order = self._progress, self._outer, self._ordered()
        if progress.done >= 1:
            return math.inf
        if outer.per_step or self._batcher:
            return len(order.indices) % outer.per_step if outer.drops_last else 0
        return self._position / progress.record.steps - 1

    @property
    def _was_gone_through(self) -> bool:
        """The sampler ran dry, and not merely in a pass that trained on nothing."""
        was_trained_on = self._progress.steps > self._steps_at_opening
        return self._ran_dry and (was_trained_on or self._left <= self._most_left_over)

    @property
    def _has_batches_in_flight(self) -> bool:
        """By their indices, the last batches that were drawn have not been observed. Processes could differ on that."""
        size, order = self._outer.per_step, self._ordered()
        if self._tracker.is_counting or self._last_ids is None or not size or order.world.size > 1:
            return False
        end = len(order.indices) - self._outer.drops_last * (len(order.indices) % size)
        last = order.batch_at((end - 1) // size * size, (end - 1) % size + 1, opened_at=0)
        return self._left > self._most_left_over and not torch.isin(self._last_ids, last).any()

    def _forget_epoch(self) -> None:
        self._order = self._ahead = None
        self._ordering_time, self._ran_dry, self._resumed_at, self._has_waited = 0.0, False, (0, 0), False

    def _find_place(self) -> None:
        self._progress.within = self._ordered().share_done(self._progress.record.steps, self._progress.rows)

    def _ordered(self) -> Order:
        """Built once an epoch, since a user's batcher may answer differently each time."""
        if self._order is None:
            self._order = self._new_order(self._selection)
        return self._order

    def _coming(self) -> Order:
        """What opening the sampler would give, found without changing anything. A length is not worth a scan."""
        selection = self._selection
        if not self.resumed_at_the_end or selection.sampler.needs_scan:
            return self._ordered()
        if self._ahead is None:
            trial = selection._replace(
                sampler=copy.deepcopy(selection.sampler), progress=copy.deepcopy(selection.progress)
            )
            trial.progress.close_epoch()
            plan_epoch(trial, scan=())
            self._ahead = self._new_order(trial)
        return self._ahead

    def _new_order(self, selection: Selection) -> Order:
        began, ids = selection.clock.now(), selection.sampler.shuffled(selection.progress.epochs_done)
        if self._arrange is not None and len(ids):
            ids = torch.as_tensor(self._arrange(ids.tolist()))
        order = Order(ids, self._batcher, selection.sampler.world, self._shards)
        self._ordering_time = selection.clock.now() - began
        return order

    def _is_over(self, outer: OuterSamplers) -> bool:
        progress = self._progress
        first, record = next(iter(progress.history), progress.record), progress.record
        if not record.steps:
            return self._ran_dry and progress.epochs_done > 0 and record.sentences * first.steps < first.sentences
        if outer.skipped_steps == record.steps and not self._selection.clock.running:
            return False  # the loop has resumed in this epoch, and counts on seeing its end
        if self._ran_dry and not self._has_waited and self._has_batches_in_flight:
            self._has_waited = True  # but only once, since they may have been skipped
            return False
        return progress.within >= 1 or self._was_gone_through or (outer.drops_last and self._left < outer.per_step)

    def _open(self, outer: OuterSamplers) -> Order:
        progress, clock, warn = self._progress, self._selection.clock, self._tracker.warn
        if self._ran_dry and not progress.steps:
            warn.unobserved_epoch()
        if outer.skipped_steps and not progress.steps:
            warn.skipping_without_state()
        if self._is_over(outer):
            clock.stop()  # what the user did since the last batch is not training
            self.end_epoch()
        elif self._tracker.is_counting and progress.record.steps > self._resumed_at[0] and not progress.finished:
            warn.reopened()
        if progress.finished:
            self._note_empty_opening()
        order = self._ordered()
        clock.start(seconds_ago=self._ordering_time)
        self._ordering_time, self._ran_dry, self._steps_at_opening = 0.0, False, progress.steps
        self._outer, self._opened_at = outer, 0 if outer.skipped_steps else self._position
        progress.open_epoch()
        return order

    def _note_empty_opening(self) -> None:
        """A loop over a fixed number of epochs may have some left, and any loop needs one to find the end."""
        progress, self._empty_openings = self._progress, self._empty_openings + 1
        planned = progress.limits.epochs if progress.limits.epochs < math.inf else DEFAULT_EPOCHS
        if self._empty_openings > 1 + max(0, planned - progress.epochs_done):
            self._tracker.warn.empty_epochs(progress.steps)

    def _until_done(self, items: Iterator[Item], order: Order) -> Iterator[Item]:
        """Only a pass over the epoch under way says anything about its end."""
        for item in items:
            if self._progress.done >= 1:
                break
            self._on_draw()
            self._ran_dry &= order is not self._order
            yield item
        self._ran_dry |= order is self._order

    def _sentences(self, outer: OuterSamplers) -> Iterator[int]:
        """The selector resumes at its own place, so what the outer samplers skip is filler."""
        order = self._open(outer)
        rest, filler = order.sentences_from(self._position), islice(order.sentences_from(0), outer.per_step)
        yield from islice(cycle(filler), outer.skipped_steps * outer.per_step)
        yield from self._until_done(rest, order)

    def _batches(self, outer: OuterSamplers) -> Iterator[list[int]]:
        order = self._open(outer)
        yield from [[0]] * outer.skipped_steps
        yield from self._until_done(order.batches_from(self._progress.record.steps), order)

    def _count_sentences(self, outer: OuterSamplers) -> int:
        order = self._coming()
        left = max(0, len(order.indices) - order.position(*self.resumed_at))
        return outer.skipped_steps * outer.per_step + left

    def _count_batches(self, outer: OuterSamplers) -> int:
        ends = self._coming().batch_ends
        return outer.skipped_steps + (0 if ends is None else max(0, len(ends) - self.resumed_at[0]))


class _Sampler(Sampler[Item], Generic[Item]):
    def __init__(self, items: Callable[[OuterSamplers], Iterator[Item]], count: Callable[[OuterSamplers], int]) -> None:
        self._items, self._count = items, count

    def __iter__(self) -> Iterator[Item]:
        return self._items(OuterSamplers.around(self))

    def __len__(self) -> int:
        return self._count(OuterSamplers.around(self))
