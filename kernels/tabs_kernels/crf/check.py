"""Seeded CRFs, and how a back end is tested against the reference on them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from tabs_kernels.backends import Comparison
from tabs_kernels.crf import reference
from tabs_kernels.crf.problem import NO_TAG, Potentials, Sums

# Sums may be off by this times the largest score, for each token; and a path may be that much worse than the best.
ROUNDING = 2.0**-19


@dataclass(frozen=True)
class Case:
    name: str
    lengths: tuple[int, ...] = (9, 0, 1, 14, 3)
    tags: int = 9
    scale: float = 2.0
    holes: bool = True
    forbidden: float = 0.3  # the share of transitions
    seed: int = 0

    def build(self) -> tuple[Potentials, Tensor, Tensor]:
        """The potentials, a path that they allow, and a cost matrix."""
        generator = torch.Generator().manual_seed(self.seed)

        def uniform(*shape: int) -> Tensor:
            return torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu")

        shape, tags = (len(self.lengths), max(self.lengths, default=0)), self.tags
        mask = torch.arange(shape[1]) < torch.tensor(self.lengths, dtype=torch.int64)[:, None]
        mask &= uniform(*shape) < (0.8 if self.holes else 2)
        path = (uniform(*shape) ** 2 * tags / 2).long().where(mask, NO_TAG)
        emissions, edges = (self.scale * (2 * uniform(*size) - 1) for size in ((*shape, tags), (tags + 2, tags)))
        emissions[~mask] = torch.nan  # what is masked must not be read
        unused = reference.path_counts(path[:, None], mask, tags)[1].sum(dim=(0, 1)) == 0
        edges[unused & (uniform(tags + 2, tags) < self.forbidden)] = -torch.inf
        potentials = Potentials(emissions, edges[:tags].clone(), edges[tags].clone(), edges[tags + 1].clone(), mask)
        return potentials, path, self.scale * uniform(tags, tags).fill_diagonal_(0)


STANDARD = (
    Case("9 tags, holes, forbidden steps"),
    Case("45 tags", tags=45, holes=False, forbidden=0, seed=1),
    Case("scores that underflow", tags=17, scale=300, forbidden=0.8, seed=2),
    Case("one tag", tags=1, lengths=(3, 0), seed=3),
    Case("64 tags", tags=64, lengths=(5, 2), seed=4),
)


def compare(
    case: Case,
    forward_backward: Callable[[Potentials, Tensor | None, bool], Sums],
    viterbi: Callable[[Potentials, Tensor | None, Tensor | None], Tensor],
    device: torch.device | str = "cpu",
) -> Comparison:
    potentials, path, costs = case.build()
    exact, there, mask = potentials.cast(torch.float64), potentials.to(device), potentials.mask
    per_token = ROUNDING * max(4, case.scale)
    per_sentence = per_token * mask.sum(dim=1).clamp(min=1)
    bounds = Sums(per_sentence, per_sentence.clamp(max=16 * per_token)[:, None, None], 2 * per_sentence[:, None, None])
    faults, near_ties = [], 0
    for given, gradients in ((None, True), (path, True), (path, False)):
        ours = forward_backward(there, None if given is None else given.to(device), gradients)
        wanted = reference.forward_backward(exact, given, gradients)
        for at, name in enumerate(Sums._fields if gradients else Sums._fields[:1]):
            if not ((ours[at].cpu() - wanted[at]).abs() <= bounds[at]).all():
                faults.append(f"{name} is off by {(ours[at].cpu() - wanted[at]).abs().max():.2g}")

    for gold, matrix in ((None, None), (path, costs)):
        found = viterbi(there, *(None if extra is None else extra.to(device) for extra in (gold, matrix))).cpu()
        best = reference.viterbi(exact, gold, None if matrix is None else matrix.double())
        if not torch.equal(found == NO_TAG, ~mask) or ((found[mask] < 0) | (found[mask] >= case.tags)).any():
            faults.append("a path has a tag that does not exist, or one at a masked position")
            continue
        scored = exact if matrix is None else exact._replace(emissions=exact.emissions + matrix[path.clamp(min=0)])
        found_loss, best_loss = (reference.forward_backward(scored, paths, False).value for paths in (found, best))
        if not (found_loss - best_loss <= per_sentence).all():
            faults.append(f"a path is worse than the best by {(found_loss - best_loss).max():.2g}")
        near_ties += int((found != best).sum())
    return Comparison(int(mask.sum()), near_ties, faults)
