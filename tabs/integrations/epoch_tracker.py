"""Gives each epoch's sentences to a DataLoader, and tells from the loader's calls where an epoch ends."""

import copy
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.utils.data import Sampler
from tqdm import tqdm

from tabs.errors import InputError
from tabs.integrations.known_rows import Verdicts
from tabs.integrations.row_keys import NOBODY
from tabs.integrations.row_order import Batcher, Order
from tabs.selection.selection import DEFAULT_EPOCHS, Scan, Selection

Item = TypeVar("Item")
_UNOBSERVED = "an epoch passed without selector.observe(labels), so it is repeated"
_REOPENED = (
    "the loader was opened again in the middle of an epoch, after a `break` or for a second pass, and gives the rest "
    "of that epoch. Call selector.end_epoch() after a break that ends an epoch, and use another loader for other passes"
)
_SKIPPED = (
    "batches of the resumed epoch were never observed. The selector resumes at its own place, so leave out "
    "skip_first_batches, which skips as many again"
)
_EMPTY = (
    "the run is finished, and every further epoch is empty. Epochs shrink, so a step count that was planned for all "
    "the data, such as max_train_steps, is never reached: stop on selector.finished, and use selector.lr_schedule"
)


class EpochTracker:
    def __init__(
        self,
        selection: Selection,
        scan: Callable[[], Scan],
        arrange: Callable[[list[int]], Sequence[int]] | None,
        shards: bool,
        verdicts: Verdicts,
        on_draw: Callable[[], None],
        warn: Callable[[str], None],
    ) -> None:
        self._verdicts, self._on_draw, self._warn = verdicts, on_draw, warn
        self._opened_at = self._steps_at_opening = self._steps_when_dry = self._empty_openings = 0
        self._has_indices = self._drops_last = self._has_reported = False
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
        """By count, the sentences of the batch that the loop is working on. `NOBODY` if no such batch went out."""
        order, position = self._ordered(), self._position
        if not order.has_room(self._progress.record.steps, position, rows):
            return torch.full((rows,), NOBODY)
        return order.batch_at(position, rows, self._opened_at)

    def advance(self, rows: int, device: torch.device, has_indices: bool) -> None:
        progress, self._device, self._has_indices = self._progress, device, has_indices
        within = self._ordered().share_done(progress.record.steps + 1, progress.rows + rows)
        progress.advance(rows, within, self._selection.clock.lap())
        self._say_if_finished()

    def end_epoch(self) -> None:
        selection, progress = self._selection, self._progress
        if progress.record.steps:
            if not selection.clock.running:
                selection.clock.start()
            are_missing = self._was_gone_through and self._left > self._most_left_over
            self._drops_last |= self._was_gone_through and 0 < self._left <= self._most_left_over
            if are_missing and self._resumed_at[0]:
                self._warn(_SKIPPED)
            with selection.select_time.running(self._device):
                self._verdicts.end_epoch(are_missing)
            selection.turn_epoch(self._scan(), self._device)
            ahead = self._ahead
            self._forget_epoch()
            self._order = ahead
        elif self._ran_dry and not progress.epochs_done:
            raise InputError("an epoch ended without a batch: call selector.observe(labels) after each forward pass")
        elif self._ran_dry and progress.record.sentences:  # too few for one batch, and the loader drops such a batch
            progress.history.pop()
            progress.record.sentences, self._order = 0, None
            selection.sampler.chosen.fill_(False)
        self._say_if_finished()

    def say_what_was_saved(self) -> None:
        """Once, in the first process."""
        selection = self._selection
        if self._progress.steps and selection.policy != "none" and not self._has_reported:
            self._has_reported = True
            if selection.sampler.world.rank == 0:
                tqdm.write(f"tabs: {selection.saved}", sys.stderr)

    def resume(self, at_the_end: bool) -> None:
        """After the selection's state was restored, with what `is_at_the_end` was when it was saved."""
        progress = self._progress
        self._forget_epoch()
        self._resumed_at = (progress.record.steps, progress.rows)
        if not progress.planned and progress.done < 1:  # a finished run was given more epochs or time
            self._selection.plan_epoch(self._scan())
        self._find_place()
        progress.within = max(progress.within, at_the_end)

    @property
    def is_at_the_end(self) -> bool:
        """Whether only the rows that `drop_last` drops are left. A loader that reads ahead may still hold them."""
        holds_none = self._drops_last or self._steps_when_dry == self._progress.steps
        return self._progress.within >= 1 or (self._ran_dry and holds_none and self._left <= self._most_left_over)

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
        """Indices that a regular loop may draw and never observe: less than a batch, under `drop_last`."""
        if self._progress.done >= 1:
            return math.inf
        return 0 if self._batcher else self._position / max(1, self._progress.record.steps) - 1

    @property
    def _was_gone_through(self) -> bool:
        """The sampler ran dry, and not merely in a pass that trained on nothing."""
        was_trained_on = self._progress.steps > self._steps_at_opening
        return self._ran_dry and (was_trained_on or self._left <= self._most_left_over)

    def _forget_epoch(self) -> None:
        self._order = self._ahead = None
        self._ordering_time, self._ran_dry, self._resumed_at = 0.0, False, (0, 0)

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
            trial = copy.copy(selection)
            trial.sampler, trial.progress = copy.deepcopy((selection.sampler, selection.progress))
            trial.progress.close_epoch()
            trial.plan_epoch(scan=())
            self._ahead = self._new_order(trial)
        return self._ahead

    def _new_order(self, selection: Selection) -> Order:
        began, ids = selection.clock.now(), selection.sampler.shuffled(selection.progress.epochs_done)
        if self._arrange is not None and len(ids):
            ids = torch.as_tensor(self._arrange(ids.tolist()))
        order = Order(ids, self._batcher, selection.sampler.world, self._shards)
        self._ordering_time = selection.clock.now() - began
        return order

    def _is_over(self) -> bool:
        progress = self._progress
        first, record = next(iter(progress.history), progress.record), progress.record
        if not record.steps:
            return self._ran_dry and progress.epochs_done > 0 and record.sentences * first.steps < first.sentences
        return progress.within >= 1 or self._was_gone_through

    def _open(self) -> Order:
        progress, clock = self._progress, self._selection.clock
        if self._ran_dry and not progress.steps:
            self._warn(_UNOBSERVED)
        if self._is_over():
            clock.stop()  # what the user did since the last batch is not training
            self.end_epoch()
        elif progress.record.steps > self._resumed_at[0] and not progress.finished and not self._has_indices:
            self._warn(_REOPENED)
        if progress.finished:
            self._note_empty_opening()
        order = self._ordered()
        clock.start(seconds_ago=self._ordering_time)
        self._ordering_time, self._ran_dry, self._steps_at_opening = 0.0, False, progress.steps
        self._opened_at = self._position
        progress.open_epoch()
        return order

    def _note_empty_opening(self) -> None:
        """A loop over a fixed number of epochs may have some left, and any loop needs one to find the end."""
        progress, self._empty_openings = self._progress, self._empty_openings + 1
        planned = progress.limits.epochs if progress.limits.epochs < math.inf else DEFAULT_EPOCHS
        if self._empty_openings > 1 + max(0, planned - progress.epochs_done):
            self._warn(_EMPTY)

    def _say_if_finished(self) -> None:
        progress = self._progress
        is_last_epoch = progress.epochs_done + 1 >= progress.limits.epochs
        if progress.finished or (is_last_epoch and self._drops_last and self.is_at_the_end):
            self.say_what_was_saved()

    def _until_done(self, items: Iterator[Item], order: Order) -> Iterator[Item]:
        """Only a pass over the epoch under way says anything about its end."""
        for item in items:
            if self._progress.done >= 1:
                break
            self._on_draw()
            self._ran_dry &= order is not self._order
            yield item
        if order is self._order:
            self._ran_dry, self._steps_when_dry = True, self._progress.steps
            self._say_if_finished()

    def _sentences(self) -> Iterator[int]:
        order = self._open()
        yield from self._until_done(order.sentences_from(self._position), order)

    def _batches(self) -> Iterator[list[int]]:
        order = self._open()
        yield from self._until_done(order.batches_from(self._progress.record.steps), order)

    def _count_sentences(self) -> int:
        order = self._coming()
        return max(0, len(order.indices) - order.position(*self.resumed_at))

    def _count_batches(self) -> int:
        ends = self._coming().batch_ends
        return 0 if ends is None else max(0, len(ends) - self.resumed_at[0])


class _Sampler(Sampler[Item], Generic[Item]):
    def __init__(self, items: Callable[[], Iterator[Item]], count: Callable[[], int]) -> None:
        self._items, self._count = items, count

    def __iter__(self) -> Iterator[Item]:
        return self._items()

    def __len__(self) -> int:
        return self._count()
