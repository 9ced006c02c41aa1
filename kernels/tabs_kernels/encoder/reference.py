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


def faults_of_draw_by_count(
    gradient: Tensor, draw: RowDraw, weighted: Tensor, rows: Tensor, needed: Tensor
) -> list[str]:
    """Holds a draw of at most `len(rows)` rows to the same rule, at the level that its own weights show.

    It must be given fewer slots than there are nonzero rows.
    """
    gradient, weighted = gradient.double(), weighted.double()
    norms, count = gradient.norm(dim=1), int(weighted.any(dim=1).sum())
    if not 0.9 * len(rows) - 1 <= count or (rows[:count].diff() <= 0).any() or rows[count:].any():
        return [f"{count} of {len(rows)} slots are filled, with the rows {rows.tolist()!s:.60}"]
    chances = (norms / weighted[:count].norm(dim=1).min()).clamp(max=1)
    drawn_so_far = torch.bincount(rows[:count], minlength=len(norms)).cumsum(0)
    wanted = gradient[rows[:count]] / chances[rows[:count], None]
    holds = {
        "the weights are not one over the chances": (weighted[:count] - wanted).norm() <= 0.01 * wanted.norm(),
        "the draws do not follow the chances": ((drawn_so_far - chances.cumsum(0)).abs() <= 1 + 0.01 * count).all(),
        "the need is not the bound's": abs(needed * len(norms) / sum(row_chances(gradient, draw)) - 1) <= 0.05,
    }
    return [fault for fault, is_right in holds.items() if not is_right]
