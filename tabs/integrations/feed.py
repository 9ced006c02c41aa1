"""Gives a plan's epochs to a DataLoader, and tells from the loader's comings and goings where an epoch ends."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.utils.data import Sampler

from tabs.errors import InputError
from tabs.integrations.gate import Gate, GatedOrder
from tabs.integrations.order import Batcher, Order
from tabs.selection.parts import Scan, Selection, plan_epoch, turn_epoch

Item = TypeVar("Item")


class Feed:
    def __init__(
        self,
        selection: Selection,
        scan: Callable[[], Scan],
        arrange: Callable[[list[int]], Sequence[int]] | None,
        shards: bool,
        gate: Gate | None,
    ) -> None:
        self._selection, self._progress, self._scan = selection, selection.progress, scan
        self._arrange, self._shards, self.gate = arrange, shards, gate
        self._batcher: Batcher | None = None
        self._order: Order | None = None
        self._ahead: Order | None = None  # the next epoch's, if its length was asked for before its turn
        self._device = torch.device("cpu")  # of the last batch
        self._forget_epoch()

    def sampler(self) -> Sampler[int]:
        return _Sampler(self._sentences, self._count_sentences)

    def batch_sampler(self, batcher: Batcher) -> Sampler[list[int]]:
        if self.gate:
            raise InputError("the gate chooses sentences while the epoch runs, so it needs selector.sampler")
        self._batcher, self._order, self._ahead = batcher, None, None
        if self._progress.record.steps:
            self._find_place()
        return _Sampler(self._batches, self._count_batches)

    def next_ids(self, rows: int) -> Tensor:
        """The sentences of the batch that the loop is working on."""
        if not self._selection.clock.running or self._order is None:
            raise InputError(
                "selector.observe was called, but no batch came from the selector: "
                "pass sampler=selector.sampler to the training DataLoader, in place of shuffle=True"
            )
        return self._order.batch_at(self._order.position(self._progress.record.steps, self._progress.rows), rows)

    def advance(self, rows: int, device: torch.device) -> None:
        progress, self._device = self._progress, device
        within = self._ordered().share_done(progress.record.steps + 1, progress.rows + rows)
        progress.advance(rows, within, self._selection.clock.lap())

    def end_epoch(self) -> None:
        selection, progress = self._selection, self._progress
        if progress.record.steps:
            if not selection.clock.running:
                selection.clock.start()
            turn_epoch(selection, self._scan(), self._device)
            ahead = self._ahead
            self._forget_epoch()
            self._order = ahead
        elif self._ran_dry and not progress.epochs_done:
            raise InputError("an epoch ended without a batch: call selector.observe(labels) after each forward pass")
        elif self._ran_dry and progress.record.sentences:  # too few for one batch, and the loader drops such a batch
            progress.history.pop()
            progress.record.sentences, self._order = 0, None
            selection.plan.chosen.fill_(False)

    def resume(self, passed: Tensor | None) -> None:
        """After the selection's state was restored. `passed` is the gate's; a run that began without one stays so."""
        progress = self._progress
        self._forget_epoch()
        if passed is None:
            self.gate, self._selection.plan.one_in = None, 1
        elif self.gate:
            self.gate.passed = passed.tolist()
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

    def _forget_epoch(self) -> None:
        self._order = self._ahead = None
        self._ordering_time, self._ran_dry, self._resumed_at = 0.0, False, (0, 0)
        if self.gate:
            self.gate.passed = []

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
        if not self.resumed_at_the_end or selection.plan.needs_scan:
            return self._ordered()
        if self._ahead is None:
            trial = selection._replace(plan=copy.deepcopy(selection.plan), progress=copy.deepcopy(selection.progress))
            trial.progress.close_epoch()
            plan_epoch(trial, scan=())
            self._ahead = self._new_order(trial)
        return self._ahead

    def _new_order(self, selection: Selection) -> Order:
        began, ids = selection.clock.now(), selection.plan.shuffled(selection.progress.epochs_done)
        if self._arrange is not None and len(ids):
            ids = torch.as_tensor(self._arrange(ids.tolist()))
        order = (
            GatedOrder(ids, self.gate, selection, self._shards)
            if self.gate and not selection.progress.epochs_done
            else Order(ids, self._batcher, selection.plan.world, self._shards)
        )
        self._ordering_time = selection.clock.now() - began
        return order

    def _open(self) -> Order:
        progress, clock = self._progress, self._selection.clock
        if self._ran_dry and not progress.steps:
            warnings.warn("tabs: an epoch passed without selector.observe(labels), so it is repeated", stacklevel=4)
        first, record = next(iter(progress.history), progress.record), progress.record
        under_one_batch = progress.epochs_done and record.sentences * first.steps < first.sentences
        if progress.within >= 1 or (self._ran_dry and (record.steps or under_one_batch)):
            clock.stop()  # what the user did since the last batch is not training
            self.end_epoch()
        order = self._ordered()
        clock.start(seconds_ago=self._ordering_time)
        self._ordering_time, self._ran_dry = 0.0, False
        progress.open_epoch()
        return order

    def _until_done(self, items: Iterator[Item]) -> Iterator[Item]:
        for item in items:
            if self._progress.done >= 1:
                break
            yield item
        self._ran_dry = True

    def _sentences(self) -> Iterator[int]:
        order, progress = self._open(), self._progress
        yield from self._until_done(order.sentences_from(order.position(progress.record.steps, progress.rows)))

    def _batches(self) -> Iterator[list[int]]:
        yield from self._until_done(self._open().batches_from(self._progress.record.steps))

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
