"""Where a Triton kernel can run, whether it passes its check there, and launching it."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tabs_kernels.backends import warn_once

INTERPRETED = not isinstance(tl.cdiv, triton.JITFunction)  # settled when Triton was first imported

_verdicts: dict[Hashable, str | None] = {}


def _let_interpreted_scalars_be_indices() -> None:
    """Triton 3.6's interpreter calls int() on an array of one element, which numpy 2.4 refuses."""
    from triton.runtime import interpreter

    patch_tensor = interpreter._patch_lang_tensor

    def patched(tensor: type, scope: Any) -> None:
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patched


if INTERPRETED and triton.__version__.startswith("3.6."):
    _let_interpreted_scalars_be_indices()


class Card(NamedTuple):
    backend: str
    architecture: int | str
    multiprocessors: int


@functools.cache
def card(device: torch.device) -> Card:
    if device.type != "cuda":
        return Card("interpreter", 0, 3)  # it runs programs in turn, so a few are enough
    with torch.cuda.device(device):
        target = triton.runtime.driver.active.get_current_target()
    return Card(target.backend, target.arch, torch.cuda.get_device_properties(device).multi_processor_count)


def obstacle(tensor: Tensor) -> str | None:
    if INTERPRETED:
        return None if tensor.is_cpu else "TRITON_INTERPRET is set, which is for CPU tensors"
    if not tensor.is_cuda:
        return f"the input is on device {tensor.device}; it needs a GPU, or TRITON_INTERPRET=1 set before any import"
    return None


def verdict(self_check: Callable[[torch.device, Any], list[str]], device: torch.device, binary: Hashable) -> str | None:
    """Why a binary must not be used, if it does not compile or does not match the reference. Found once."""
    if INTERPRETED:  # nothing was compiled
        return None
    key = (self_check, device, binary)
    try:
        return _verdicts[key]
    except KeyError:
        pass
    if is_capturing(device):  # which forbids waiting for the device
        warn_once("tabs: a kernel was first used while a graph was captured, so it is unchecked; call it once before")
        return None
    try:
        with torch.device("cpu"):  # the reference must not follow the user's default device
            faults = self_check(device, binary)
        _verdicts[key] = f"its kernel does not match the reference ({faults[0]})" if faults else None
    except torch.OutOfMemoryError:  # says nothing about the kernel
        raise
    except Exception as error:  # Triton's compiler, its launcher and the driver each raise their own kinds
        _verdicts[key] = f"its kernel did not compile or run ({type(error).__name__}: {error})"
    return _verdicts[key]


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def launch(kernel: Any, programs: int, device: torch.device, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """Returns the compiled kernel, if one ran."""
    if not programs:
        return None
    return on_device(device, functools.partial(kernel.run, grid=(programs,), warmup=False, **named), arguments)


def on_device(device: torch.device, start: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Triton launches on the current device's current stream."""
    if INTERPRETED or device.index == torch.cuda.current_device():
        return start(*arguments)
    with torch.cuda.device(device):
        return start(*arguments)
