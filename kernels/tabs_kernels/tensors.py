"""Gets a tensor's values to where a kernel can read them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def plain(name: str, value: Tensor) -> Tensor:
    """The same values, with gradients, in a tensor that has an address. A subclass may have none."""
    if type(value) in PLAIN_TYPES or torch.compiler.is_compiling():
        return value
    if hasattr(value, "full_tensor"):
        return plain(name, _gathered(value))
    if type(value).__torch_dispatch__ is Tensor.__torch_dispatch__:
        return value.as_subclass(Tensor)
    refusal = TypeError(f"{name} is a {type(value).__name__}, whose values cannot be read; pass an ordinary tensor")
    try:
        copy = torch.empty(value.shape, dtype=value.dtype, device=value.device).copy_(value)
    except Exception as error:  # a subclass may raise anything
        raise refusal from error
    if type(copy) is not Tensor:
        raise refusal
    return copy


def is_freed(value: Tensor) -> bool:
    """Sharded training frees a parameter's memory and leaves its shape."""
    try:
        return (value.is_cuda or value.is_cpu) and not value.data_ptr() and value.numel() > 0
    except RuntimeError:  # under torch.func it has values but no address, which will do for the torch back end
        return False


def sent_to(value: Tensor, device: torch.device) -> Tensor:
    """From the host, without waiting where that is safe: only CUDA has read the source when such a copy returns."""
    return value.to(device, non_blocking=device.type == "cuda")


def sent_together(values: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Tensors of integers or flags, in one copy. For CUDA it is from pinned memory, which the card reads by itself."""
    sizes = [value.numel() for value in values]
    joined = torch.empty(sum(sizes), dtype=torch.int64, pin_memory=device.type == "cuda")
    torch.cat([value.flatten().long() for value in values], out=joined)
    parts = sent_to(joined, device).split(sizes)
    return [part.view(value.shape).to(value.dtype) for part, value in zip(parts, values, strict=True)]


def _gathered(sharded: Any) -> Tensor:
    """Every process must call this. Each has its own batch, so their gradients are averaged, as FSDP's are."""
    from torch.distributed.tensor import Partial

    return sharded.full_tensor(grad_placements=[Partial("avg")] * sharded.device_mesh.ndim)
