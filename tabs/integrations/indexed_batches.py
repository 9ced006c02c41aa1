"""For `Selector.loader`: carries each row's index in the data set past a collate function that knows nothing of it."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from torch import Tensor
from torch.utils.data import Dataset, default_collate

from tabs.integrations.packed_rows import packing_of
from tabs.integrations.row_keys import id_grids, item_keys, parts_of, row_keys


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
        fields = list(item_keys(items).values())  # now, since a collate function may change its items
        batch = self._collate(items)
        places = _places_of_rows(fields, parts_of(batch), len(pairs))
        return batch, None if places is None else [pairs[place][0] for place in places]


def _places_of_rows(fields: list[Tensor], batch: Any, items: int) -> Sequence[int] | None:
    """Finds the item that each row came from. The field that tells the most items apart is tried first."""
    grids = list(id_grids(batch).values())
    packing = packing_of(batch.get("labels", grids[0]), batch) if grids and len(grids[0]) < items else None
    of_rows = [row_keys(grid, batch, packing).tolist() for grid in grids if not packing or grid.shape == packing.shape]
    for field, rows in product(sorted(fields, key=lambda keys: -len(keys.unique())), of_rows):
        waiting = defaultdict[int, deque[int]](deque)
        for place, key in enumerate(field.tolist()):
            waiting[key].append(place)
        places = [next((waiting[key].popleft() for key in ways if waiting[key]), -1) for ways in rows]
        if -1 not in places:
            return places
    return range(items) if not of_rows or len(of_rows[0]) == items else None
