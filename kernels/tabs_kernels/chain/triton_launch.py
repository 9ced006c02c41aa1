"""The Triton back end of the chain kernels: one launch for the sum with its gradients, and one for Viterbi."""

from typing import Any

import torch
from torch import Tensor

from tabs_kernels import triton_device
from tabs_kernels.chain import check
from tabs_kernels.chain.problem import Chain, Sums
from tabs_kernels.chain.triton_kernel import sum_kernel, viterbi_kernel

WARPS = {16: 1, 64: 8}  # by the most tags; the transitions must fit in registers


def obstacle(chain: Chain) -> str | None:
    emissions = chain.emissions
    if emissions.shape[2] > max(WARPS):
        return f"it takes at most {max(WARPS)} tags, not {emissions.shape[2]}"
    return triton_device.obstacle(emissions) or triton_device.verdict(self_check, emissions.device, _block(chain))


def self_check(device: torch.device, block: int) -> list[str]:
    """The kernels are specialised on nothing but the block of tags, so this checks the binaries that will run."""
    return check.compare(check.Case("first use", tags=block - 1), forward_backward, viterbi, device).faults


def forward_backward(chain: Chain, path: Tensor | None, gradients: bool) -> Sums:
    sums = chain.empty_sums(gradients)
    _launch(sum_kernel, chain, sum_arguments(chain, path, sums))
    return sums


def viterbi(chain: Chain, gold: Tensor | None, costs: Tensor | None) -> Tensor:
    paths = torch.empty_like(chain.mask, dtype=torch.int64)
    _launch(viterbi_kernel, chain, viterbi_arguments(chain, gold, costs, paths))
    return paths


def compiler_options(backend: str) -> dict[str, int]:
    """Left to itself, ptxas spills to make room for more programs than a batch has sentences."""
    return {"maxnreg": 255} if backend == "cuda" else {}


def _launch(kernel: Any, chain: Chain, arguments: dict[str, Any]) -> None:
    device = chain.mask.device
    options = compiler_options(triton_device.card(device).backend)
    triton_device.launch(kernel, len(chain.mask), device, (), arguments | options)


def sum_arguments(chain: Chain, path: Tensor | None, sums: Sums) -> dict[str, Any]:
    return {
        **_shared_arguments(chain),
        **sums._asdict(),
        "path": chain.mask.new_empty(1, dtype=torch.int64) if path is None else path,
        "alphas": torch.empty_like(sums.per_position),
        "has_path": int(path is not None),
        "gradients": int(len(sums.per_transition) > 0),
    }


def viterbi_arguments(chain: Chain, gold: Tensor | None, costs: Tensor | None, paths: Tensor) -> dict[str, Any]:
    return {
        **_shared_arguments(chain),
        "gold": paths if gold is None else gold,
        "costs": chain.transitions if costs is None else costs,
        "paths": paths,
        "alphas": torch.empty_like(chain.emissions),
        "has_costs": int(gold is not None and costs is not None),
    }


def _block(chain: Chain) -> int:
    return min(block for block in WARPS if chain.emissions.shape[2] <= block)


def _shared_arguments(chain: Chain) -> dict[str, Any]:
    _, length, tags = chain.emissions.shape
    block = _block(chain)
    return {
        **chain._asdict(),
        "length": length,
        "tags": tags,
        "BK": block,
        "num_warps": WARPS[block],
        "enable_fp_fusion": True,
    }
