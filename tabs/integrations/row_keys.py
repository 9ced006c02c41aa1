"""A key for each row of a batch and each item of a data set: a hash of its ids without the padding."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tabs.integrations.packed_rows import PackedRows
from tabs.models.batch import IGNORED

NO_KEY, NOBODY = 0, -1  # the key of a row without content, and the index of a row that is no known sentence
WAYS = 4  # a row gets a key for each guess at its padding: as the mask says, none, at the end, and at the start
_NOT_CONTENT = ("attention_mask", "token_type_ids", "position_ids", "special_tokens_mask")
_MULTIPLIERS = (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D)  # odd, with well-mixed bits
_ITEMS_AT_ONCE = 256  # bounds the memory that hashing a data set takes


def id_grids(batch: Mapping[Any, Any]) -> dict[Any, Tensor]:
    """The parts of a batch that could be its ids: `[rows, length]` tensors of integers."""
    grids = {name: part for name, part in batch.items() if isinstance(part, Tensor) and part.dim() == 2}
    integers = {name: grid for name, grid in grids.items() if not grid.is_floating_point() and grid.dtype != torch.bool}
    return {name: grid for name, grid in integers.items() if name not in _NOT_CONTENT}


def row_keys(ids: Tensor, batch: Mapping[Any, Any], packing: PackedRows | None) -> Tensor:
    """Returns `[sentences, WAYS]` keys for one of the batch's `id_grids`."""
    ids, mask = (packing.unpacked_labels(ids), None) if packing else (ids, batch.get("attention_mask"))
    everything = torch.ones_like(ids, dtype=torch.bool)
    before_the_last_run = (ids != ids[:, -1:]).flip(1).cumsum(dim=1).flip(1) > 0
    after_the_first_run = (ids != ids[:, :1]).cumsum(dim=1) > 0
    masked = mask != 0 if isinstance(mask, Tensor) and mask.shape == ids.shape else everything
    return keys_of(ids, torch.stack([masked, everything, before_the_last_run, after_the_first_run])).T


def keys_of(values: Tensor, real: Tensor | bool = True) -> Tensor:
    """Hashes the values along the last dimension that are `real` and not -100. The products overflow on purpose."""
    real = (values != IGNORED) & real
    mixed = values.long() + (real.cumsum(dim=-1) << 32)
    for multiplier in _MULTIPLIERS:
        mixed = mixed * multiplier
        mixed = mixed ^ (mixed >> 29)
    return (mixed * real).sum(dim=-1)


def item_keys(items: Iterable[Any]) -> dict[Any, Tensor]:
    """Returns every item's key for each field that holds integers. An item that lacks the field gets `NO_KEY`."""
    tables, count, rest = dict[Any, list[Tensor]](), 0, iter(items)
    while chunk := list(map(integer_fields, islice(rest, _ITEMS_AT_ONCE))):
        names = [name for fields in chunk for name in fields if name not in _NOT_CONTENT]
        for name in dict.fromkeys([*tables, *names]):
            grid = pad_sequence([_unpadded(fields, name) for fields in chunk], batch_first=True, padding_value=IGNORED)
            if name not in tables:
                tables[name] = [torch.full((count,), NO_KEY)]
            tables[name].append(keys_of(grid))
        count += len(chunk)
    return {name: torch.cat(parts) for name, parts in tables.items()}


def parts_of(whole: Any) -> Mapping[Any, Any]:
    """The parts of an item or a batch, by their names or their positions."""
    if isinstance(whole, Mapping):
        return whole
    return dict(enumerate(whole)) if isinstance(whole, list | tuple) else getattr(whole, "__dict__", {})


def integer_fields(item: Any) -> dict[Any, Tensor]:
    """An item's sequences of integers."""
    return {
        name: value.cpu().long() if isinstance(value, Tensor) else torch.from_numpy(np.array(value, np.int64))
        for name, value in parts_of(item).items()
        if _holds_integers(value)
    }


def _holds_integers(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.dim() == 1 and not value.is_floating_point()
    is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return is_sequence and all(issubclass(kind, int | np.integer) for kind in set(map(type, value)))


def _unpadded(fields: dict[Any, Tensor], name: Any) -> Tensor:
    values, mask = fields.get(name, torch.zeros(0, dtype=torch.int64)), fields.get("attention_mask")
    return values if mask is None or mask.shape != values.shape else values[mask != 0]


class Owners:
    """Finds the items that have a key."""

    def __init__(self, keys: Tensor) -> None:
        self.keys = keys
        self._sorted, self._order = keys.sort(stable=True)

    def first(self, keys: Tensor) -> Tensor:
        """Returns the first item with each key, or `NOBODY` if there is none."""
        return self._at(torch.searchsorted(self._sorted, keys.contiguous()), keys)

    def only(self, keys: Tensor) -> Tensor:
        """Returns the only item with each key, or `NOBODY` if there are none or several."""
        last = self._at(torch.searchsorted(self._sorted, keys.contiguous(), right=True) - 1, keys)
        return last.where(last == self.first(keys), NOBODY)

    def _at(self, places: Tensor, keys: Tensor) -> Tensor:
        places = places.clamp(0, len(self._sorted) - 1)
        return self._order[places].where((self._sorted[places] == keys) & (keys != NO_KEY), NOBODY)
