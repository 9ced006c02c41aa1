"""The Triton back end of the CRF kernels: one launch for the sum with its gradients, and one for Viterbi."""

from typing import Any

import torch
from torch import Tensor

from tabs_kernels import triton_device
from tabs_kernels.crf import check
from tabs_kernels.crf.problem import Potentials, Sums
from tabs_kernels.crf.triton_kernel import sum_kernel, viterbi_kernel

WARPS = {16: 1, 64: 8}  # by the most tags; the transitions must fit in registers


def obstacle(potentials: Potentials) -> str | None:
    emissions = potentials.emissions
    if emissions.shape[2] > max(WARPS):
        return f"it takes at most {max(WARPS)} tags, not {emissions.shape[2]}"
    return triton_device.obstacle(emissions) or triton_device.verdict(self_check, emissions.device, _block(potentials))


def self_check(device: torch.device, block: int) -> list[str]:
    """The kernels are specialised on nothing but the block of tags, so this checks the binaries that will run."""
    return check.compare(check.Case("first use", tags=block - 1), forward_backward, viterbi, device).faults


def forward_backward(potentials: Potentials, path: Tensor | None, gradients: bool) -> Sums:
    sums = potentials.empty_sums(gradients)
    _launch(sum_kernel, potentials, sum_arguments(potentials, path, sums))
    return sums


def viterbi(potentials: Potentials, gold: Tensor | None, costs: Tensor | None) -> Tensor:
    paths = torch.empty_like(potentials.mask, dtype=torch.int64)
    _launch(viterbi_kernel, potentials, viterbi_arguments(potentials, gold, costs, paths))
    return paths


def compiler_options(backend: str) -> dict[str, int]:
    """Left to itself, ptxas spills to make room for more programs than a batch has sentences."""
    return {"maxnreg": 255} if backend == "cuda" else {}


def _launch(kernel: Any, potentials: Potentials, arguments: dict[str, Any]) -> None:
    device = potentials.mask.device
    options = compiler_options(triton_device.card(device).backend)
    triton_device.launch(kernel, len(potentials.mask), device, (), arguments | options)


def sum_arguments(potentials: Potentials, path: Tensor | None, sums: Sums) -> dict[str, Any]:
    return {
        **_shared_arguments(potentials),
        **sums._asdict(),
        "path": potentials.mask.new_empty(1, dtype=torch.int64) if path is None else path,
        "alphas": torch.empty_like(sums.per_position),
        "has_path": int(path is not None),
        "gradients": int(len(sums.per_transition) > 0),
    }


def viterbi_arguments(
    potentials: Potentials, gold: Tensor | None, costs: Tensor | None, paths: Tensor
) -> dict[str, Any]:
    return {
        **_shared_arguments(potentials),
        "gold": paths if gold is None else gold,
        "costs": potentials.transitions if costs is None else costs,
        "paths": paths,
        "alphas": torch.empty_like(potentials.emissions),
        "has_costs": int(gold is not None and costs is not None),
    }


def _block(potentials: Potentials) -> int:
    return min(block for block in WARPS if potentials.emissions.shape[2] <= block)


def _shared_arguments(potentials: Potentials) -> dict[str, Any]:
    _, length, tags = potentials.emissions.shape
    block = _block(potentials)
    return {
        **potentials._asdict(),
        "length": length,
        "tags": tags,
        "BK": block,
        "num_warps": WARPS[block],
        "enable_fp_fusion": True,
    }
