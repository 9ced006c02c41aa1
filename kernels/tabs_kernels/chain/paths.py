"""Lists of paths, in torch: their scores, and the n best."""

import torch
from torch import Tensor

from tabs_kernels.chain.problem import NO_TAG, Chain
from tabs_kernels.chain.reference import previous_tags


def path_scores(chain: Chain, paths: Tensor) -> Tensor:
    """From `[batch, paths, length]` to `[batch, paths]`, differentiable."""
    chain = _at_least_float32(chain)
    tags, present = len(chain.start), chain.mask[:, None]
    paths = paths.where(present, 0)
    before = previous_tags(paths, chain.mask, tags)
    steps = torch.cat([chain.transitions, chain.start[None]])[before[..., :-1], paths]
    emitted = chain.emissions.gather(2, paths.mT).mT
    return (steps + emitted).where(present, 0).sum(dim=2) + torch.nn.functional.pad(chain.end, (0, 1))[before[..., -1]]


@torch.no_grad()
def n_best_paths(chain: Chain, n: int) -> tuple[Tensor, Tensor]:
    """Viterbi with the n best ways into each tag. Where there are fewer than n paths: -100 and -inf."""
    chain = _at_least_float32(chain)
    emissions, mask = chain.emissions, chain.mask
    batch, length, tags = emissions.shape
    best = emissions.new_full((batch, tags, n), -torch.inf)
    entering = best.clone()
    entering[:, :, 0] = chain.start
    is_first, staying = mask.cumsum(dim=1) == 1, torch.arange(tags * n, device=mask.device).view(tags, n)
    into, sources = chain.transitions.T[:, :, None], []
    for at in range(length):
        scores, source = (best[:, None] + into).flatten(2).topk(n)  # [batch, to, rank]; a source is tag * n + rank
        here = mask[:, at, None, None]
        best = (entering.where(is_first[:, at, None, None], scores) + emissions[:, at, :, None]).where(here, best)
        sources.append(source.where(here, staying).flatten(1))

    scores, state = (best + chain.end[:, None]).flatten(1).topk(n)
    paths = mask.new_empty((batch, n, length), dtype=torch.int64)
    for at in reversed(range(length)):
        paths[:, :, at], state = state // n, sources[at].gather(1, state)
    scores[:, 0].masked_fill_(~mask.any(dim=1), 0)  # an empty sentence has one path
    return paths.where(mask[:, None] & (scores > -torch.inf)[..., None], NO_TAG), scores


def _at_least_float32(chain: Chain) -> Chain:
    return chain.cast(torch.promote_types(chain.emissions.dtype, torch.float32))
