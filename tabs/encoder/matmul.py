"""Matrix products: on a CPU by the library that is quickest for them and in few shapes, on a GPU with few casts."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tabs_kernels.tensors import PLAIN_TYPES

_VECTOR_BYTES, _SIGNIFICANT_BITS = 64, 4  # a count of rows fills whole vectors, and has no more bits than these
_MOST_ROWS_TO_SWAP = 32  # beyond that, turning the result round costs more than it spares


class Weights(NamedTuple):
    weight: Tensor  # [outputs, inputs]
    bias: Tensor | None


@cache
def onednn_is_quicker() -> bool:
    """torch gives fp32 products to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN uses it on all."""
    has_avx512 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and "Intel" not in getattr(torch.cpu, "get_capabilities", dict[str, str])().get("cpu_name", "")


def product(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, for use where no gradient is recorded."""
    if not (suits_onednn(values, weight) and values.is_contiguous()):  # it would first copy a transpose
        return nn.functional.linear(values, weight, bias)
    if len(values) > _MOST_ROWS_TO_SWAP or bias is None or not weight.is_contiguous():
        return _onednn_product(values, weight, bias)
    # oneDNN first copies its second matrix into another layout, so a single sentence takes that place.
    return torch.add(_onednn_product(weight, values, None).T, bias, out=values.new_empty(len(values), len(weight)))


def _onednn_product(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(values, weight, bias, "none", [], "")


def suits_onednn(values: Tensor, weight: Tensor) -> bool:
    in_fp32 = values.is_cpu and values.dtype == weight.dtype == torch.float32
    return in_fp32 and not torch.compiler.is_compiling() and onednn_is_quicker() and values.numel() > 0


def spare_rows(rows: int, like: Tensor) -> int:
    """How many to add to products in the precision of `like`, so that they have one of a few dozen shapes.

    oneDNN compiles and keeps a kernel for each shape that it meets. With a new shape in every step, that takes more
    time than a small model's products, and gigabytes. MKL and GPUs take any shape.
    """
    if not like.is_cpu or torch.compiler.is_compiling():
        return 0
    if like.element_size() >= 4 and not onednn_is_quicker() and not torch.is_autocast_enabled("cpu"):
        return 0
    return -rows % max(_VECTOR_BYTES // min(4, like.element_size()), 2 ** (rows.bit_length() - _SIGNIFICANT_BITS))


def with_spare_rows(values: Tensor, count: int) -> Tensor:
    """Adds so many rows of zeros."""
    return nn.functional.pad(values, (0, 0) * (values.dim() - 1) + (0, count)) if count else values


def autocast_type(device: torch.device) -> torch.dtype | None:
    # torch 2.11 cannot compile the question whether a device has autocast.
    is_on = (
        torch.compiler.is_compiling() or torch.amp.is_autocast_available(device.type)
    ) and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if is_on else None


def joined_weights(groups: Sequence[Sequence[Any]], device: torch.device) -> list[Weights | None]:
    """For each group of layers, the weights that give their outputs side by side, or None if they are not plain.

    One wide product is quicker than several. Under a GPU's autocast, one cast serves the parameters of all groups.
    """
    are_plain = [all(type(layer) is nn.Linear and type(layer.weight) in PLAIN_TYPES for layer in g) for g in groups]
    dtype = None if device.type == "cpu" or torch.compiler.is_compiling() else autocast_type(device)
    if dtype is not None and all(are_plain):
        parts = [[getattr(layer, name) for layer in group] for group in groups for name in ("weight", "bias")]
        if all(_learns_in_fp32(each) for part in parts for each in part):
            return _cast_together(parts, dtype)
    return [_joined(group) if is_plain else None for group, is_plain in zip(groups, are_plain, strict=True)]


def _joined(layers: Sequence[Any]) -> Weights:
    if len(layers) == 1:
        return Weights(layers[0].weight, layers[0].bias)
    weight = torch.cat([layer.weight for layer in layers])
    return Weights(weight, None if layers[0].bias is None else torch.cat([layer.bias for layer in layers]))


def _learns_in_fp32(parameter: Any) -> bool:
    return type(parameter) is nn.Parameter and parameter.requires_grad and parameter.dtype == torch.float32


def _cast_together(parts: list[list[Any]], dtype: torch.dtype) -> list[Weights | None]:
    """`parts` has each group's weights and then its biases."""
    flat = torch.cat([each.flatten() for part in parts for each in part]).to(dtype)
    cast = flat.split([sum(each.numel() for each in part) for part in parts])
    return [Weights(weight.view(len(bias), -1), bias) for weight, bias in zip(cast[::2], cast[1::2], strict=True)]
