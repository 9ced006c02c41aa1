"""Lists of paths, in torch: their scores, and the n best."""

import torch
from torch import Tensor

from tabs_kernels.crf.problem import NO_TAG, Potentials
from tabs_kernels.crf.reference import previous_tags


def path_scores(potentials: Potentials, paths: Tensor) -> Tensor:
    """From `[batch, paths, length]` to `[batch, paths]`, differentiable."""
    potentials = _at_least_float32(potentials)
    tags, present = len(potentials.start), potentials.mask[:, None]
    paths = paths.where(present, 0)
    before = previous_tags(paths, potentials.mask, tags)
    steps = torch.cat([potentials.transitions, potentials.start[None]])[before[..., :-1], paths]
    emitted = potentials.emissions.gather(2, paths.mT).mT
    return (steps + emitted).where(present, 0).sum(dim=2) + torch.nn.functional.pad(potentials.end, (0, 1))[
        before[..., -1]
    ]


@torch.no_grad()
def n_best_paths(potentials: Potentials, n: int) -> tuple[Tensor, Tensor]:
    """Viterbi with the n best ways into each tag. Where there are fewer than n paths: -100 and -inf."""
    potentials = _at_least_float32(potentials)
    emissions, mask = potentials.emissions, potentials.mask
    batch, length, tags = emissions.shape
    best = emissions.new_full((batch, tags, n), -torch.inf)
    entering = best.clone()
    entering[:, :, 0] = potentials.start
    is_first, staying = mask.cumsum(dim=1) == 1, torch.arange(tags * n, device=mask.device).view(tags, n)
    into, sources = potentials.transitions.T[:, :, None], []
    for at in range(length):
        scores, source = (best[:, None] + into).flatten(2).topk(n)  # [batch, to, rank]; a source is tag * n + rank
        here = mask[:, at, None, None]
        best = (entering.where(is_first[:, at, None, None], scores) + emissions[:, at, :, None]).where(here, best)
        sources.append(source.where(here, staying).flatten(1))

    scores, state = (best + potentials.end[:, None]).flatten(1).topk(n)
    paths = mask.new_empty((batch, n, length), dtype=torch.int64)
    for at in reversed(range(length)):
        paths[:, :, at], state = state // n, sources[at].gather(1, state)
    scores[:, 0].masked_fill_(~mask.any(dim=1), 0)  # an empty sentence has one path
    return paths.where(mask[:, None] & (scores > -torch.inf)[..., None], NO_TAG), scores


def _at_least_float32(potentials: Potentials) -> Potentials:
    return potentials.cast(torch.promote_types(potentials.emissions.dtype, torch.float32))
