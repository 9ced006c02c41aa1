"""The C kernels' back end. The kernels themselves are in csrc/."""

from typing import Any

import torch
from torch import Tensor

from tabs_kernels import native
from tabs_kernels.crf.problem import Potentials, Sums


def obstacle(potentials: Potentials) -> str | None:
    return native.obstacle(potentials.emissions)


def forward_backward(potentials: Potentials, path: Tensor | None, gradients: bool, isa: str | None = None) -> Sums:
    sums = potentials.empty_sums(gradients)
    _call(isa, potentials, path, None, sums.value, *(sums[1:] if gradients else (None, None)), None)
    return sums


def viterbi(potentials: Potentials, gold: Tensor | None, costs: Tensor | None, isa: str | None = None) -> Tensor:
    paths = torch.empty_like(potentials.mask, dtype=torch.int64)
    _call(isa, potentials, gold, costs, None, None, None, paths)
    return paths


def likelihood(
    scores: tuple[Tensor, ...],
    mask: Tensor | None,
    tags: Tensor,
    penalties: Tensor | None,
    sign: float,
    scale: float,
    per_token: bool,
    gradients: bool,
) -> list[Any] | None:
    """`sign` times the scaled sum of the losses, then that sum's gradients. None if a tag or the sum is bad."""
    results = [scores[0].new_empty(()), *[torch.empty_like(value) if gradients else None for value in scores]]
    addresses = native.addresses(*scores, mask, tags, penalties, *results)
    call = native.instruction_set(), torch.get_num_threads(), tuple(scores[0].shape), sign, scale, per_token, addresses
    return results if native.module.likelihood(*call) else None


def _call(isa: str | None, potentials: Potentials, *others: Tensor | None) -> None:
    shape, addresses = tuple(potentials.emissions.shape), native.addresses(*potentials, *others)
    native.module.crf(isa or native.instruction_set(), torch.get_num_threads(), shape, addresses)
