"""The draw of rows as it is defined, for reading and for tests. It is slow."""

import math

import torch
from torch import Tensor

from tabs_kernels.encoder.problem import LEVELS, LEVELS_TO_A_HALVING, RowDraw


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
    nonzero, squares = [norm for norm in norms if norm], sum(norm**2 for norm in norms)
    for step in range(LEVELS if 0 < squares < math.inf else 0):
        level = max(norms) / 2 ** (step / LEVELS_TO_A_HALVING)
        chances = [min(1.0, norm / level) for norm in nonzero]
        added_variance = sum((1 / chance - 1) * norm**2 for chance, norm in zip(chances, nonzero, strict=True))
        spared_share = 1 - sum(chances) / len(chances)
        if added_variance <= draw.variance * spared_share * squares:
            return [min(1.0, norm / level) for norm in norms]
    return [float(norm != 0) for norm in norms]
