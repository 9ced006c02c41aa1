"""How far float32 can move a logit, and the votes that this leaves open."""

from typing import NamedTuple

import torch
from torch import Tensor

from tabs_kernels.vote import reference
from tabs_kernels.vote.problem import LARGEST_EPSILON, UNIT_ROUNDING, Problem

_FLOAT32 = torch.finfo(torch.float32)
_ROUNDINGS = 32  # of one logit, at any width: Triton's longest plain sum. The others redo close calls in float64
# Two logits are a near tie if they differ by at most this times the largest class's Σ|h|·(|μ| + σ).
ROUNDING = 2 * _ROUNDINGS * UNIT_ROUNDING


class NearTies(NamedTuple):
    """Of the voting tokens."""

    may_win: Tensor  # [tokens, classes]: the classes that may be the label
    may_overflow: Tensor  # [tokens]: its logits fit in float32, but a weight or a sum on the way to them may not
    per_token: Tensor  # how many draws hold a near tie
    per_sentence: Tensor


def near_ties(problem: Problem) -> NearTies:
    mu, sigma = problem.teacher(torch.float64)
    sizes, largest_weights = (mu.abs() + sigma).T, (mu.abs() + LARGEST_EPSILON * sigma).T
    may_win, may_overflow = [torch.zeros(0, problem.classes, dtype=torch.bool)], [torch.zeros(0, dtype=torch.bool)]
    per_token, per_sentence = [torch.zeros(0, dtype=torch.int64)], []
    for h, (at_mean, drawn) in zip(
        reference.sentence_features(problem), reference.sentence_logits(problem), strict=True
    ):
        broken, h = reference.is_broken(at_mean, drawn), h.abs()
        underflow = _FLOAT32.tiny * (h + 1).sum(dim=1)  # of each weight, and of each product
        bound = ROUNDING * (h @ sizes).amax(dim=1) + underflow
        bound = bound.masked_fill(broken, torch.nan)  # nothing is excused there
        may_win.append(at_mean.amax(dim=1, keepdim=True) - at_mean <= bound[:, None])
        may_overflow.append(~broken & ((h.clamp(min=1) @ largest_weights).amax(dim=1) > _FLOAT32.max))
        best, second = drawn.topk(2, dim=-1).values.unbind(dim=-1)
        tied = best - second <= bound  # [draws, tokens]
        per_token.append(tied.sum(dim=0))
        per_sentence.append(int(tied.any(dim=1).sum()))
    return NearTies(torch.cat(may_win), torch.cat(may_overflow), torch.cat(per_token), torch.tensor(per_sentence))
