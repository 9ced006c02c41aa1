"""How packed rows fall into windows, how they attend to each other, and how they are drawn."""

import copy
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

_FEWEST_ROWS, _SHORTEST_GRID = 256, 64  # of a fixed shape
LEVELS, LEVELS_TO_A_HALVING = 256, 16  # that a draw tries, from the largest row's norm down


class RowDraw(NamedTuple):
    variance: float  # what the draw may add, as a share of the gradient's squared norm, times the share of rows spared
    offset: float  # uniform in [0, 1): it places all draws


class Heads(NamedTuple):
    """One layer's attention. A row of its input has the heads of the queries, then of the keys, then of the values."""

    query_count: int
    key_count: int  # of keys, and of values. Several heads of queries may share one
    width: int
    scale: float  # of the scores
    dropout: float = 0.0
    is_causal: bool = False
    reach: int | None = None  # a row attends only to those that are less than so many places away

    def split(self, qkv: Tensor) -> list[Tensor]:
        """The queries, keys and values of `[..., rows, all heads × width]`, each as `[..., heads, rows, width]`."""
        counts = [self.query_count, self.key_count, self.key_count]
        parts = (part.transpose(-2, -3) for part in qkv.unflatten(-1, (-1, self.width)).split(counts, dim=-2))
        sharing = self.query_count // self.key_count
        return [
            part if part.shape[-3] == self.query_count else part.repeat_interleave(sharing, dim=-3) for part in parts
        ]


class Distances(NamedTuple):
    """DeBERTa's attention: a score also has the query times its distance's key, and the key times its query."""

    buckets: Tensor  # [2 × longest - 1], never falling: by the query's place minus the key's, from 1 - longest
    vectors: Tensor  # [buckets, 2 × hidden]: each bucket's query and key


class Grid(NamedTuple):
    """The windows as the rows of a padded grid."""

    filled: Tensor  # [windows, longest]
    rows: Tensor  # [windows, longest], into the packed rows; padding repeats a window's last
    cells: Tensor  # [rows], into the flattened grid


class Packing:
    """`offsets` is `[windows + 1]`, from 0, on the host. Rows past the last window are spare.

    With `is_key`, `[rows]` on the device, only the rows that it marks are attended to. Each window needs one.
    """

    def __init__(self, offsets: Tensor, offsets_on_device: Tensor, is_key: Tensor | None = None) -> None:
        self.offsets, self.lengths = offsets.long().contiguous(), offsets.diff()
        self.offsets_on_device, self.is_key = offsets_on_device, is_key
        self.longest, self.rows = int(self.lengths.max()), int(offsets[-1])
        self.is_fixed = False  # then `rows` counts the spare ones too
        self.masks: dict[tuple[object, ...], Tensor] = {}  # of attention, which the layers share
        if offsets[0] != 0 or self.lengths.min() < 1:
            raise ValueError(f"offsets must rise from 0, got {offsets.tolist()!s:.80}")
        if is_key is not None and (is_key.shape, is_key.dtype, is_key.stride()) != ((self.rows,), torch.bool, (1,)):
            raise ValueError(f"is_key must be {self.rows} flags side by side, got {is_key.dtype} {list(is_key.shape)}")

    @cached_property
    def grid(self) -> Grid:
        """Made on the device, and without waiting for it."""
        offsets = self.offsets_on_device
        places, ends = offsets[:-1, None] + torch.arange(self.longest, device=offsets.device), offsets[1:, None]
        filled = places < ends
        counts = torch.arange(1, self.rows + 1, device=offsets.device)
        cells = torch.searchsorted(filled.flatten().cumsum(0)[:-1], counts)  # a spare row gets the last
        return Grid(filled, places.minimum(ends - 1), cells)

    def in_fixed_shape(self) -> "Packing":
        """With empty windows and spare rows added, so that the batches of an epoch have only a few shapes."""
        fixed, windows = copy.copy(self), len(self.lengths)
        fixed.offsets_on_device = torch.cat(
            [self.offsets_on_device, self.offsets_on_device[-1].expand(_power_of_two(windows) - windows)]
        )
        unit = max(_FEWEST_ROWS, _power_of_two(self.rows) // 4)
        fixed.rows, fixed.longest = -(-self.rows // unit) * unit, max(_SHORTEST_GRID, _power_of_two(self.longest))
        fixed.is_fixed, fixed.masks = True, {}
        vars(fixed).pop("grid", None)
        return fixed


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
