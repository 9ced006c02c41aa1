"""Carries each row's index in the data set through a DataLoader, past a collate function that knows nothing of it."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from tabs.models.batch import IGNORED

Fields = dict[Any, Sequence[Any]]
Column = tuple[list[Sequence[int]], list[list[int]]]  # one field of every item, and the batch's rows of it


class Indexed(Dataset[tuple[int, Any]]):
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[int, Any]:
        return index, self.dataset[index]

    def __getitems__(self, indices: list[int]) -> list[tuple[int, Any]]:
        read_many = getattr(self.dataset, "__getitems__", None)
        items = read_many(indices) if read_many else [self.dataset[index] for index in indices]
        return list(zip(indices, items, strict=True))

    def set_epoch(self, epoch: int) -> None:
        """Accelerate passes this on to a data set that has it."""
        if hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(epoch)


class CollateWithIndices:
    """Collates the items of an `Indexed` into a batch and its rows' indices, or None where those cannot be told."""

    def __init__(self, collate: Callable[[Any], Any] | None) -> None:
        self._collate = collate or default_collate

    def __call__(self, pairs: list[tuple[int, Any]]) -> tuple[Any, list[int] | None]:
        items = [item for _, item in pairs]
        fields = [fields_of(item) for item in items]  # now, since a collate function may change its items
        batch = self._collate(items)
        places = _places_of_rows(fields, batch)
        return batch, None if places is None else [pairs[place][0] for place in places]


def fields_of(item: Any) -> Fields:
    """An item's sequences, by name or place."""
    return {
        name: list(value) if isinstance(value, list | tuple) else value.tolist()
        for name, value in _parts(item).items()
        if isinstance(value, list | tuple) or (isinstance(value, Tensor | np.ndarray) and value.ndim == 1)
    }


def holds_integers(values: Sequence[Any]) -> bool:
    return all(isinstance(value, int | np.integer) for value in values[:1])


def _parts(whole: Any) -> Mapping[Any, Any]:
    if isinstance(whole, Mapping):
        return whole
    return dict(enumerate(whole)) if isinstance(whole, list | tuple) else getattr(whole, "__dict__", {})


def _places_of_rows(items: list[Fields], batch: Any) -> Sequence[int] | None:
    """Finds each row's item by its content, since the collate function may have sorted or dropped some."""
    grids = {
        name: value.tolist()
        for name, value in _parts(batch).items()
        if isinstance(value, Tensor) and value.dim() == 2 and not value.is_floating_point()
    }
    if len(grids.get("position_ids", ())) == 1 < len(items):
        grids = _one_row_a_sentence(grids)
    rows = len(next(iter(grids.values()), items))
    names = [name for name in items[0] if all(name in item and holds_integers(item[name]) for item in items)]
    namesakes = [([item[name] for item in items], grids[name]) for name in names if name in grids]
    if namesakes and all(map(_is_in_place, namesakes)):
        return range(rows)
    columns = [([item[name] for item in items], grid) for name in names for grid in grids.values() if len(grid) == rows]
    if matching := [bare for bare in map(_unpadded, columns) if set(bare[1]) <= set(bare[0])]:
        waiting = defaultdict[Any, deque[int]](deque)
        for place, content in enumerate(zip(*(of_items for of_items, _ in matching), strict=True)):
            waiting[content].append(place)
        contents = zip(*(of_rows for _, of_rows in matching), strict=True)
        if len(places := [waiting[content].popleft() for content in contents if waiting[content]]) == rows:
            return places
    return range(rows) if rows == len(items) else None


def _one_row_a_sentence(flattened: dict[Any, list[list[int]]]) -> dict[Any, list[list[int]]]:
    (positions,) = flattened["position_ids"]
    cuts = [0, *(np.flatnonzero(np.diff(positions) <= 0) + 1), len(positions)]
    return {
        name: [grid[0][start:end] for start, end in pairwise(cuts)] if len(grid) == 1 else grid
        for name, grid in flattened.items()
    }


def _is_in_place(column: Column) -> bool:
    values, rows = column
    return len(values) == len(rows) and all(
        row[: len(own)] == own[: len(row)] or row[-len(own) :] == own for own, row in zip(values, rows, strict=True)
    )


def _unpadded(column: Column) -> tuple[list[tuple[int, ...]], list[tuple[int, ...]]]:
    """Both sides without the value that the rows have gained most often."""
    of_items, of_rows = (Counter(value for values in side for value in values) for side in column)
    padding = {IGNORED, *(value for value, _ in (of_rows - of_items).most_common(1))}
    items, rows = ([tuple(value for value in values if value not in padding) for values in side] for side in column)
    return items, rows
