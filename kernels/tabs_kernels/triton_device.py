"""Where a Triton kernel can run, and launching it there."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

INTERPRETED = not isinstance(tl.cdiv, triton.JITFunction)  # settled when Triton was first imported


def obstacle(tensor: Tensor, self_check: Callable[[], str | None]) -> str | None:
    if INTERPRETED:
        return None if tensor.is_cpu else "TRITON_INTERPRET is set, which is for CPU tensors"
    if not tensor.is_cuda:
        return f"the input is on device {tensor.device}; it needs a GPU, or TRITON_INTERPRET=1 set before any import"
    # The check waits for the device, which capturing a graph forbids.
    return None if torch.cuda.is_current_stream_capturing() else self_check()


def first_fault(find_faults: Callable[[], list[str]]) -> str | None:
    """Why a kernel must not be used, if it does not compile or does not match the reference."""
    try:
        faults = find_faults()
    except Exception as error:  # Triton's compiler, its launcher and the driver each raise their own kinds
        return f"its kernel did not compile or run ({type(error).__name__}: {error})"
    return f"its kernel does not match the reference ({faults[0]})" if faults else None


def current(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Triton launches on the current device's current stream."""
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()


def launch(kernel: Any, programs: int, device: torch.device, arguments: dict[str, Any]) -> None:
    if programs:
        with current(device):
            kernel[(programs,)](**arguments)
