"""The Triton back end of the draw of rows, which never makes the host wait."""

from typing import Any

import torch
from torch import Tensor

from tabs_kernels import triton_device
from tabs_kernels.encoder import reference
from tabs_kernels.encoder.problem import RowDraw
from tabs_kernels.encoder.triton_kernel import ONE, draw_kernel

DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_BLOCK, _WARPS = 512, 4
_PROGRAMS_TO_A_MULTIPROCESSOR = 4  # each reads all the norms, so more would only repeat that


def obstacle(gradient: Tensor) -> str | None:
    if gradient.dtype not in DTYPES:
        return f"it does not take {gradient.dtype}"
    return triton_device.obstacle(gradient) or triton_device.verdict(self_check, gradient.device, gradient.dtype)


def self_check(device: torch.device, dtype: torch.dtype) -> list[str]:
    """The kernel is specialised on nothing but the type, so this checks the binary that will run."""
    stream = torch.Generator().manual_seed(0)
    gradient = torch.randn(700, 600, generator=stream) * torch.randn(700, 1, generator=stream).exp()
    gradient, draw = gradient.to(dtype), RowDraw(0.025, 0.5)
    found = (part.cpu() for part in draw_by_count(gradient.to(device), draw, 256))
    return reference.faults_of_draw_by_count(gradient, draw, *found)


def draw_by_count(gradient: Tensor, draw: RowDraw, count: int) -> tuple[Tensor, Tensor, Tensor]:
    named = arguments(gradient.contiguous(), draw, count)
    triton_device.launch(draw_kernel, -(-len(gradient) // named["chunk"]), gradient.device, (), named)
    return named["weighted"], named["drawn"], named["needed"]


def arguments(gradient: Tensor, draw: RowDraw, count: int) -> dict[str, Any]:
    rows, width = gradient.shape
    programs = triton_device.card(gradient.device).multiprocessors
    programs *= _PROGRAMS_TO_A_MULTIPROCESSOR if gradient.is_cuda else 1  # the interpreter runs them in turn
    return {
        "gradient": gradient,
        "norms": torch.linalg.vector_norm(gradient, dim=1, dtype=torch.float64),
        "weighted": gradient.new_empty(count, width),
        "drawn": gradient.new_empty(count, dtype=torch.int64),
        "needed": gradient.new_empty((), dtype=torch.float32),
        **{"rows": rows, "width": width, "count": count, "chunk": -(-rows // programs)},
        **{"offset": int(draw.offset * ONE.value), "variance": draw.variance, "BLOCK": _BLOCK},
        **{"num_warps": _WARPS, "enable_fp_fusion": True},
    }
