"""Chooses the rows that a block's backward pass works on, from the gradient that reaches it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from tabs.encoder.matmul import spare_rows, with_spare_rows
from tabs.encoder.savings import Tally
from tabs_kernels.encoder import RowDraw, row_weights

# What a block's draw may add to the variance, as a share of its gradient's squared norm, times the share of the rows
# that it spares. So a gradient that is spread evenly, where a draw would gain little, also gets little noise.
ADDED_VARIANCE = 0.025
# A layer's multiply-adds, below which its time goes into starting kernels, and a draw only adds to that.
_LEAST_WORK_ON_CPU, _LEAST_WORK_ELSEWHERE = 2e8, 2e11
_WEIGHTS_PER_SQUARED_WIDTH = 12  # in a layer: 4 in the attention, and 8 in the feed-forward pair


def pays(config: Any, tokens: int, device: torch.device) -> bool:
    """Whether a pass is bound by its arithmetic. No clock is read, so a seed gives one run."""
    work = tokens * _WEIGHTS_PER_SQUARED_WIDTH * getattr(config, "hidden_size", 0) ** 2
    return work >= (_LEAST_WORK_ON_CPU if device.type == "cpu" else _LEAST_WORK_ELSEWHERE)


class Drawn(NamedTuple):
    """Some of a block's rows. Spare rows may follow them, and have no gradient."""

    gradient: Tensor  # [drawn and spare, width], each row weighted by one over its chance
    rows: Tensor | None = None  # [drawn and spare]; None stands for all
    drawn: int = 0  # how many, without the spare ones
    total: int = 0  # of the block

    def taken_from(self, values: Tensor) -> Tensor:
        return values if self.rows is None else values.index_select(0, self.rows)

    def put_back(self, part: Tensor | None) -> Tensor | None:
        """With zeros for the rows that were not drawn."""
        if part is None or self.rows is None:
            return part
        return part.new_zeros(self.total, part.shape[1]).index_copy_(0, self.rows[: self.drawn], part[: self.drawn])


def draw(gradient: Tensor, tally: Tally | None) -> Drawn:
    """Without a `tally`, all rows. The random number is from torch's stream, so saving that is enough to resume."""
    if tally is None:
        return Drawn(gradient)
    offset = torch.rand((), dtype=torch.float64, device="cpu").item()
    weights = row_weights(gradient, RowDraw(ADDED_VARIANCE, offset))
    rows = weights.nonzero().squeeze(1)
    tally.add(count := len(rows), len(gradient))
    if count == len(gradient):
        return Drawn(gradient)
    spare = spare_rows(count, gradient)
    weighted = gradient.index_select(0, rows).mul_(weights[rows, None])
    return Drawn(with_spare_rows(weighted, spare), with_spare_rows(rows, spare), count, len(gradient))
