"""Compares the labels of a few observed rows with those of the sentences that they were taken for."""

import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabs.integrations.row_indices import Fields, fields_of, holds_integers
from tabs.models.batch import IGNORED

Labels = tuple[int, ...]
_FIRST_ROWS, _ITEMS_SEARCHED = 32, 256  # to find where the items keep their labels
_BATCHES_BETWEEN_RUNS = 32
_WINDOW = 16  # rows that are compared once one does not fit
_FEWEST_KINDS = 4  # of rows: fewer prove nothing
_MOST_MISFITS = 0.4  # of what a shift by one row would give


class Finding(Enum):
    NOTHING = auto()
    CONFIRMED = auto()  # the last rows are the right ones, so none was lost before them
    REORDERED = auto()
    SHIFTED = auto()
    CHANGED = auto()  # since an earlier epoch, so it is too late to say which was wrong

    @property
    def is_misfit(self) -> bool:
        return self not in (Finding.NOTHING, Finding.CONFIRMED)


class _Reading(NamedTuple):
    """One way in which an item may show its row's labels."""

    field: Any
    skipped: int  # a flattening collator overwrites the first label
    by_count: bool  # tags that are still text, say

    def of_item(self, item: Fields) -> Labels:
        return self.of_row(tuple(value for value in item.get(self.field, ())[self.skipped :] if value != IGNORED))

    def of_row(self, labels: Labels) -> Labels:
        return (0,) * len(labels) if self.by_count else labels


class RowCheck:
    """Batches wait until `run`, so that the host seldom waits for the device.

    Where the items do not show their labels, a byte of each row is remembered instead, to compare with its next turn.
    """

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._widest = dataset, 0
        self._waiting: list[tuple[Tensor, Tensor]] = []
        self._reading: _Reading | None = None
        self._has_looked = self._items_vary = False
        self._digests: np.ndarray | None = None

    def add(self, ids: Tensor, labels: Tensor) -> None:
        self._waiting.append((ids, labels.clone()))
        self._widest = max(self._widest, labels.shape[1])

    @property
    def is_due(self) -> bool:
        return len(self._waiting) >= _BATCHES_BETWEEN_RUNS

    def forget(self) -> None:
        """What may have been learnt from the wrong rows."""
        self._waiting, self._digests, self._has_looked = [], None, self._reading is not None

    def run(self, is_last: bool, remembers: bool) -> Finding:
        if not self._waiting or not (
            is_last or self._has_looked or sum(len(ids) for ids, _ in self._waiting) >= _FIRST_ROWS
        ):
            return Finding.NOTHING
        batches, self._waiting = [(ids.numpy(), labels.cpu().numpy()) for ids, labels in self._waiting], []
        ids = np.concatenate([ids for ids, _ in batches]).tolist()
        rows, ends = [row for _, labels in batches for row in labels], np.cumsum([len(ids) for ids, _ in batches])
        with _same_random_streams():
            if not self._has_looked:
                self._find_reading(ids, rows[: ends[min(int(ends.searchsorted(_FIRST_ROWS)), len(ends) - 1)]])
            if self._reading is not None:
                return self._compare(self._reading, ids, rows, ends.tolist())
        return self._recall(batches) if remembers and not self._items_vary else Finding.NOTHING

    def _item(self, index: int) -> Fields:
        try:
            return fields_of(self._dataset[index])
        except Exception:  # it may be readable only in a loader's worker
            return {}

    def _find_reading(self, ids: list[int], rows: list[np.ndarray]) -> None:
        """The loop may be wrong already, so the rows may be in any order, or be those of later items."""
        items, labels = [self._item(index) for index in ids[: len(rows)]], list(map(_labels_of, rows))
        readings = [
            _Reading(name, skipped, by_count)
            for by_count in (False, True)
            for skipped in (0, 1)
            for name in items[0]
            if by_count or all(holds_integers(item.get(name, ())) for item in items)
            if all(isinstance(value, int | str | np.integer) for value in items[0][name])
        ]
        self._has_looked, further = True, list[Fields]()
        for reading in readings:
            seen, wanted = list(map(reading.of_row, labels)), Counter(map(reading.of_item, items))
            fits = (Counter(seen) & wanted).total() >= 0.9 * len(seen)
            if not fits and not reading.by_count:
                further = further or [self._item(index) for index in ids[len(rows) : _ITEMS_SEARCHED]]
                wanted += Counter(map(reading.of_item, further))
                matches = np.array([wanted[row] for row in seen])
                fits = (matches > 0).mean() >= 0.9 and (matches == 1).mean() >= 0.5
            if fits and len(set(seen)) >= _FEWEST_KINDS:
                self._reading = reading
                break
        again = [self._item(index) for index in ids[: len(rows)]]
        telling = [self._reading] if self._reading else readings
        if any(list(map(reading.of_item, items)) != list(map(reading.of_item, again)) for reading in telling):
            self._reading, self._items_vary = None, True  # by random augmentation

    def _compare(self, reading: _Reading, ids: list[int], rows: list[np.ndarray], ends: list[int]) -> Finding:
        def pair(at: int) -> tuple[Labels, Labels]:
            seen, wanted = reading.of_row(_labels_of(rows[at])), reading.of_item(self._item(ids[at]))
            may_be_truncated = len(rows[at]) == self._widest and (rows[at][self._widest * 3 // 4 :] != IGNORED).any()
            return seen, wanted[: len(seen)] if may_be_truncated else wanted

        def window(first: int, end: int) -> Finding:
            seen, wanted = zip(*map(pair, range(first, end)), strict=True)
            misfits = sum(one != other for one, other in zip(seen, wanted, strict=True))
            changes = sum(one != other for one, other in pairwise(seen))
            if misfits >= max(_FEWEST_KINDS, _MOST_MISFITS * changes):
                return Finding.REORDERED if Counter(seen) == Counter(wanted) else Finding.SHIFTED
            return Finding.CONFIRMED if not misfits and changes >= _FEWEST_KINDS else Finding.NOTHING

        for first, end in pairwise([0, *ends]):
            seen, wanted = pair(first + ids[first] % (end - first))
            if seen != wanted:
                last = next((later for later in ends if later >= first + _WINDOW), len(rows))
                if (found := window(max(0, min(first, last - _WINDOW)), last)).is_misfit:
                    return found
        return window(max(0, len(rows) - _WINDOW), len(rows))

    def _recall(self, batches: list[tuple[np.ndarray, np.ndarray]]) -> Finding:
        if self._digests is None:
            self._digests = np.zeros(len(self._dataset), np.uint8)
        known = changed = 0
        for ids, labels in batches:
            counts = (labels != IGNORED).cumsum(axis=1)
            digests = ((labels + 1) * (counts**3 + counts // 2)).sum(axis=1, where=labels != IGNORED) % 251 + 1
            earlier, self._digests[ids] = self._digests[ids], digests
            known, changed = known + (earlier > 0).sum(), changed + ((earlier > 0) & (earlier != digests)).sum()
        return Finding.CHANGED if changed >= max(_FEWEST_KINDS, known / 4) else Finding.NOTHING


def _labels_of(row: np.ndarray) -> Labels:
    return tuple(row[row != IGNORED].tolist())


@contextmanager
def _same_random_streams() -> Iterator[None]:
    """Reading an item may draw from them."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
