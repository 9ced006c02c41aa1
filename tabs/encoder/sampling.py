"""Chooses the rows that a block's backward pass works on, from the gradient that reaches it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from tabs.encoder.matmul import spare_rows, with_spare_rows
from tabs.encoder.savings import Tally
from tabs_kernels import encoder as kernels
from tabs_kernels.encoder import RowDraw

# What a block's draw may add to the variance, as a share of its gradient's squared norm, times the share of the rows
# that it spares. So a gradient that is spread evenly, where a draw would gain little, also gets little noise.
ADDED_VARIANCE = 0.025
_MARGIN = 1.25  # over the rows that a block last needed, since batches differ
_ROWS_TO_A_TILE = 32  # a GPU's products cost no less for fewer


class Drawn(NamedTuple):
    """Some of a block's rows. Spare rows may follow them: they have no gradient, and stand for row 0."""

    gradient: Tensor  # [drawn and spare, width], each row weighted by one over its chance
    rows: Tensor | None = None  # [drawn and spare]; None stands for all
    total: int = 0  # of the block

    def taken_from(self, values: Tensor) -> Tensor:
        return values if self.rows is None else values.index_select(0, self.rows)

    def put_back(self, part: Tensor | None) -> Tensor | None:
        """Returns the drawn rows to their places, with zeros for the others."""
        if part is None or self.rows is None:
            return part
        return part.new_zeros(self.total, part.shape[1]).index_add_(0, self.rows, part)


class Needs:
    """The share of its rows that each block last needed, by the block's turn in the backward pass.

    On a GPU the host would have to wait for each block's count. So it takes the last step's, and waits once for all.
    """

    def __init__(self) -> None:
        self.shares: dict[int, float] = {}
        self.unread: dict[int, Tensor] = {}  # still on the device

    def read(self) -> None:
        if self.unread:
            self.shares.update(zip(self.unread, torch.stack(list(self.unread.values())).tolist(), strict=True))
            self.unread = {}


class Draws:
    """Draws rows for each block of one backward pass. It uses torch's random stream, so a seed gives one run."""

    def __init__(self, tally: Tally, needs: Needs) -> None:
        self._tally, self._needs, self._turn = tally, needs, 0

    def __call__(self, gradient: Tensor) -> Drawn:
        draw = RowDraw(ADDED_VARIANCE, torch.rand((), dtype=torch.float64, device="cpu").item())
        return (
            self._by_last_need(gradient, draw) if kernels.draws_by_count(gradient) else self._by_bound(gradient, draw)
        )

    def _by_bound(self, gradient: Tensor, draw: RowDraw) -> Drawn:
        weights = kernels.row_weights(gradient, draw)
        rows = weights.nonzero().squeeze(1)
        self._tally.add(len(rows), len(gradient))
        if len(rows) == len(gradient):
            return Drawn(gradient)
        spare = spare_rows(len(rows), gradient)
        weighted = gradient.index_select(0, rows).mul_(weights[rows, None])
        return Drawn(with_spare_rows(weighted, spare), with_spare_rows(rows, spare), len(gradient))

    def _by_last_need(self, gradient: Tensor, draw: RowDraw) -> Drawn:
        self._turn += 1
        wanted = _MARGIN * self._needs.shares.get(self._turn, 1.0) * len(gradient)
        count = min(len(gradient), _ROWS_TO_A_TILE * max(1, math.ceil(wanted / _ROWS_TO_A_TILE)))
        weighted, rows, self._needs.unread[self._turn] = kernels.draw_by_count(gradient, draw, count)
        self._tally.add(count, len(gradient))
        return Drawn(weighted, rows, len(gradient))
