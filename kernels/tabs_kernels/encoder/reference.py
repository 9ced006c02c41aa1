"""The draw of rows as it is defined, for reading and for tests. It is slow."""

import math

import torch
from torch import Tensor

from tabs_kernels.encoder.problem import RowDraw

_BISECTIONS = 200


def row_weights(gradient: Tensor, draw: RowDraw) -> Tensor:
    """Systematic sampling: the chances below 1 lie end to end, and a row is drawn if a whole number falls in it."""
    weights, reached = [], draw.offset
    for chance in row_chances(gradient, draw):
        before, reached = reached, reached + (chance if chance < 1 else 0)
        weights.append(1 / chance if chance == 1 or math.floor(reached) > math.floor(before) else 0.0)
    return torch.tensor(weights, device=gradient.device)


def row_chances(gradient: Tensor, draw: RowDraw) -> list[float]:
    """`min(1, norm / level)`, at the highest level that keeps the added variance within its bound."""
    norms = gradient.double().norm(dim=1).tolist()
    squares, every_row = sum(norm**2 for norm in norms), [float(norm != 0) for norm in norms]
    if not 0 < squares < math.inf:
        return every_row

    def added_variance(level: float) -> float:
        return sum((1 / min(1, norm / level) - 1) * norm**2 for norm in norms if norm)

    low, high = 0.0, (1 + draw.variance) * max(norms)
    for _ in range(_BISECTIONS):
        level = (low + high) / 2
        low, high = (level, high) if added_variance(level) <= draw.variance * squares else (low, level)
    chances = [min(1.0, norm / low) for norm in norms]
    return every_row if sum(chances) > draw.most_drawn * sum(every_row) else chances
