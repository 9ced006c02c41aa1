"""The textbook recursions, in log space, a position at a time. The kernels are tested against them in float64."""

import torch
from torch import Tensor

from tabs_kernels.crf.problem import NO_TAG, Potentials, Sums


def obstacle(potentials: Potentials) -> str | None:
    return None


def forward_backward(potentials: Potentials, path: Tensor | None, gradients: bool) -> Sums:
    emissions, mask = potentials.emissions, potentials.mask
    batch, length, tags = emissions.shape
    into, out_of = _with_edges(potentials)

    alpha, log_z, alphas = _at_start(potentials), emissions.new_zeros(batch, dtype=_widest(emissions)), []
    for at in range(length):
        alphas.append(alpha)
        after, shift = _shifted((alpha[:, :, None] + into).logsumexp(dim=1) + emissions[:, at])
        alpha, log_z = after.where(mask[:, at, None], alpha), log_z + shift.where(mask[:, at], 0)
    log_z = log_z + (alpha + out_of).logsumexp(dim=1)

    per_position, per_transition = torch.zeros_like(emissions), emissions.new_zeros(batch, tags + 2, tags)
    marginal = (alpha + out_of).softmax(dim=1).nan_to_num(0)
    per_transition[:, tags + 1] = marginal[:, :tags]
    for at in reversed(range(length if gradients else 0)):
        # P(tag before, tag here) = P(tag here) · P(tag before | tag here)
        per_position[:, at] = marginal[:, :tags].where(mask[:, at, None], 0)
        pairs = per_position[:, at, None, :] * (alphas[at][:, :, None] + into).softmax(dim=1).nan_to_num(0)
        per_transition[:, : tags + 1] += pairs
        before = pairs.sum(dim=2)
        marginal = (before / before.sum(dim=1, keepdim=True)).nan_to_num(0).where(mask[:, at, None], marginal)

    if path is not None:
        chosen, used = path_counts(path[:, None], mask, tags)
        chosen, used = chosen[:, 0].to(emissions), used[:, 0].to(emissions)
        all_transitions = torch.cat([into, potentials.end[None]])
        for counts, scores in ((chosen, emissions), (used, all_transitions)):
            log_z = log_z - (counts * scores.where(counts > 0, 0)).sum(dim=(1, 2), dtype=log_z.dtype)
        per_position, per_transition = per_position - chosen, per_transition - used
    return Sums(log_z.to(emissions.dtype), per_position, per_transition)


def viterbi(potentials: Potentials, gold: Tensor | None, costs: Tensor | None) -> Tensor:
    emissions, mask = potentials.emissions, potentials.mask
    if gold is not None and costs is not None:
        emissions = emissions + costs[gold.where(mask, 0)]
    into, out_of = _with_edges(potentials)

    best, came_from = _at_start(potentials), []
    for at in range(emissions.shape[1]):
        scores, before = (best[:, :, None] + into).max(dim=1)
        came_from.append(before)
        best = _shifted(scores + emissions[:, at])[0].where(mask[:, at, None], best)

    paths = torch.full_like(mask, NO_TAG, dtype=torch.int64)
    tag = (best + out_of).argmax(dim=1)
    for at in reversed(range(emissions.shape[1])):
        tag = tag.clamp(max=len(potentials.start) - 1)
        paths[:, at] = tag.where(mask[:, at], NO_TAG)
        tag = came_from[at].gather(1, tag[:, None]).squeeze(1).where(mask[:, at], tag)
    return paths


def previous_tags(paths: Tensor, mask: Tensor, at_start: int) -> Tensor:
    """For `[batch, paths, length]`, each position's tag before it, stepping over holes; a last column for the end."""
    padded = torch.nn.functional.pad(paths, (1, 0), value=at_start)
    positions = torch.arange(1, mask.shape[1] + 1, device=mask.device)
    latest = torch.nn.functional.pad(positions.where(mask, 0), (1, 0)).cummax(dim=1).values
    return padded.gather(2, latest[:, None].expand_as(padded))


def path_counts(paths: Tensor, mask: Tensor, tags: int) -> tuple[Tensor, Tensor]:
    """How often each path uses each emission and each transition, laid out as in `Sums`."""
    present, before = mask[:, None].expand_as(paths), previous_tags(paths, mask, tags)
    paths, last = paths.where(present, 0), before[..., -1:]
    used = paths.new_zeros(*paths.shape[:2], (tags + 2) * tags)
    used.scatter_add_(2, before[..., :-1] * tags + paths, present.long())
    used.scatter_add_(2, (tags + 1) * tags + last % tags, (last < tags).long())
    chosen = (paths[..., None] == torch.arange(tags, device=paths.device)) & present[..., None]
    return chosen, used.unflatten(2, (tags + 2, tags))


def _with_edges(potentials: Potentials) -> tuple[Tensor, Tensor]:
    """The start becomes one more tag to come from, so that the first position needs no case of its own."""
    return torch.cat([potentials.transitions, potentials.start[None]]), torch.nn.functional.pad(potentials.end, (0, 1))


def _at_start(potentials: Potentials) -> Tensor:
    batch, _, tags = potentials.emissions.shape
    return torch.nn.functional.pad(potentials.emissions.new_full((batch, tags), -torch.inf), (0, 1))


def _shifted(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Keeps the best score at 0, so that float32 stays precise in long sentences. The start is behind us now."""
    shift = scores.amax(dim=1).nan_to_num(torch.nan, torch.inf, 0)
    return torch.nn.functional.pad(scores - shift[:, None], (0, 1), value=-torch.inf), shift


def _widest(like: Tensor) -> torch.dtype:
    return torch.float32 if like.device.type == "mps" else torch.float64
