"""How packed rows fall into windows."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from tabs_kernels.tensors import sent_together


class Grid(NamedTuple):
    """The windows as the rows of a padded grid."""

    filled: Tensor  # [windows, longest]
    rows: Tensor  # [windows, longest], into the packed rows; padding repeats a window's last
    cells: Tensor  # [rows], into the flattened grid


class Packing:
    """`offsets` is `[windows + 1]`, from 0, on the host. Rows past the last window are spare."""

    def __init__(self, offsets: Tensor, device: torch.device) -> None:
        self.offsets, self.lengths, self._device = offsets.long().contiguous(), offsets.diff(), device
        self.longest, self.rows = int(self.lengths.max()), int(offsets[-1])
        if offsets[0] != 0 or self.lengths.min() < 1:
            raise ValueError(f"offsets must rise from 0, got {offsets.tolist()!s:.80}")

    @cached_property
    def grid(self) -> Grid:
        """On the device. A caller that has more to send there can send `host_grid()` along, and set this."""
        return Grid(*sent_together(self.host_grid(), self._device))

    def host_grid(self) -> Grid:
        filled = torch.arange(self.longest) < self.lengths[:, None]
        return Grid(filled, filled.flatten().cumsum(0).view_as(filled) - 1, filled.flatten().nonzero().squeeze(1))
