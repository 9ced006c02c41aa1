"""Losses over a token's scores, and over a list of whole sequences. To add one, write it and add a row."""

from collections.abc import Callable

import torch
from torch import Tensor

from tabs.models.heads.costs import Costs


def _cross_entropy(scores: Tensor, tags: Tensor, costs: Costs) -> Tensor:
    return torch.nn.functional.cross_entropy(scores.flatten(0, 1), tags.flatten(), reduction="none").view_as(tags)


def _cost_hinge(scores: Tensor, tags: Tensor, costs: Costs) -> Tensor:
    return (scores + costs.matrix(scores)[tags]).max(dim=2).values - scores.gather(2, tags[..., None]).squeeze(2)


def _token_hinge(scores: Tensor, tags: Tensor, costs: Costs) -> Tensor:
    return _cost_hinge(scores, tags, Costs("hamming", scores.shape[2], None))


# From [batch, length, tags] scores and [batch, length] tags to [batch, length].
TOKEN_LOSSES: dict[str, Callable[[Tensor, Tensor, Costs], Tensor]] = {
    "cross-entropy": _cross_entropy,
    "token-hinge": _token_hinge,
    "cost-hinge": _cost_hinge,
}


def token_losses(kind: str, scores: Tensor, tags: Tensor, mask: Tensor, costs: Costs) -> Tensor:
    """Summed over each sentence."""
    scores = scores.where(mask[..., None], 0).to(torch.promote_types(scores.dtype, torch.float32))
    return TOKEN_LOSSES[kind](scores, tags * mask, costs).mul(mask).sum(dim=1)


def _perceptron(leads: Tensor, costs: Tensor) -> Tensor:
    return leads.max(dim=1).values


def _hinge(leads: Tensor, costs: Tensor) -> Tensor:
    return (leads + costs).max(dim=1).values


def _global_perceptron(leads: Tensor, costs: Tensor) -> Tensor:
    return leads.relu().sum(dim=1)


def _risk(leads: Tensor, costs: Tensor) -> Tensor:
    return (leads.softmax(dim=1) * costs).sum(dim=1)


# From each path's lead over the gold one and its cost, [batch, paths], to [batch]. The gold path comes first.
SEQUENCE_LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "perceptron": _perceptron,
    "hinge": _hinge,
    "global-perceptron": _global_perceptron,
    "risk": _risk,
}
COST_LOSSES = ("cost-hinge", "hinge", "risk")  # those that read the cost


def sequence_losses(
    kind: str, score: Callable[[Tensor], Tensor], rivals: Tensor, tags: Tensor, mask: Tensor, costs: Costs
) -> Tensor:
    """`score` scores `[batch, paths, length]`. Rivals that equal the gold path or are all -100 do not count."""
    gold = tags.where(mask, -100)[:, None]
    counted = (rivals != gold).any(dim=2) & (rivals >= 0).any(dim=2)
    paths = torch.cat([gold, rivals.where(counted[..., None], gold)], dim=1)
    scores = score(paths)
    leads = (scores - scores[:, :1]).masked_fill(~torch.nn.functional.pad(counted, (1, 0), value=True), -torch.inf)
    path_costs = costs.of_paths(paths, tags, mask, leads) if kind in COST_LOSSES else leads
    return SEQUENCE_LOSSES[kind](leads, path_costs)
