"""A linear layer's products, on a CPU by the library that is quickest for them, and in few shapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tabs_kernels import encoder
from tabs_kernels.tensors import PLAIN_TYPES

# torch gives fp32 products to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN uses it on all.
_ONEDNN_IS_QUICKER = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "Intel" not in getattr(torch.cpu, "get_capabilities", dict[str, str])().get("cpu_name", "")
)
_FEWEST_ROWS, _SIGNIFICANT_BITS = 32, 4


@dataclass
class Kept:
    """What a product without gradients leaves for the one that gives them."""

    outputs: Tensor | None = None
    parameters: tuple[Tensor, Tensor | None] | None = None  # joined and cast


def row_padding(model: nn.Module, in_int8: bool) -> Callable[[Tensor], Tensor]:
    """`in_common_shape` if oneDNN will make this model's products. MKL and our int8 kernel take any shape."""
    in_fp32 = next(model.parameters()).dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    takes_any_shape = torch.compiler.is_compiling() or (in_fp32 and (in_int8 or not _ONEDNN_IS_QUICKER))
    return (lambda indices: indices) if takes_any_shape else in_common_shape


def in_common_shape(indices: Tensor) -> Tensor:
    """On a CPU, with zeros added up to one of a few dozen lengths.

    oneDNN compiles and keeps a kernel for each shape that it meets. With a new shape in every step, that takes more
    time than a small model's products, and gigabytes.
    """
    if not indices.is_cpu:
        return indices
    unit = max(_FEWEST_ROWS, 2 ** (len(indices).bit_length() - _SIGNIFICANT_BITS))
    return nn.functional.pad(indices, (0, -len(indices) % unit))


def linears(groups: Sequence[Sequence[Any]], device: torch.device) -> list[Callable[..., Tensor]]:
    """For each group of layers, the function from `[rows, width]` to their outputs side by side.

    One wide product is quicker than several. Under a GPU's autocast, one cast serves the parameters of all groups.
    Given a `Kept` with outputs, plain layers compute only their gradients.
    """
    parts = [[getattr(layer, name, None) for layer in group] for group in groups for name in ("weight", "bias")]
    is_plain = all(type(layer) is nn.Linear for group in groups for layer in group)
    all_learn = all(_learns_in_fp32(each) for part in parts for each in part)
    dtype = autocast_type(device)
    if dtype is None or device.type == "cpu" or torch.compiler.is_compiling() or not (is_plain and all_learn):
        return [partial(_linear_of, group) for group in groups]
    return _cast_together(parts, dtype)


def autocast_type(device: torch.device) -> torch.dtype | None:
    is_on = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if is_on else None


def int8_is_quicker(device: torch.device) -> bool:
    """Than the products of training. They are not where bf16 has matrix units: on a GPU, and with AMX."""
    has_tiles = torch.is_autocast_enabled("cpu") and getattr(torch.cpu, "_is_amx_tile_supported", lambda: False)()
    return device.type == "cpu" and not has_tiles and encoder.has_int8_products()


class QuickLinear(nn.Linear):
    def forward(self, values: Tensor) -> Tensor:
        return _exact(values.reshape(-1, self.in_features), self.weight, self.bias).view(*values.shape[:-1], -1)


class Int8Linear(nn.Linear):
    """Rounds its weights and inputs anew in every call, and gives no gradient."""

    def forward(self, values: Tensor) -> Tensor:
        return _in_int8(values.reshape(-1, self.in_features), self.weight, self.bias).view(*values.shape[:-1], -1)


def _linear_of(layers: Sequence[Any], values: Tensor, kept: Kept | None = None) -> Tensor:
    kinds = {type(layer) for layer in layers}
    if kinds == {Int8Linear}:
        return _in_int8(values, *_joined_parameters(layers))
    if not kinds <= {nn.Linear, QuickLinear}:
        return _joined([layer(values) for layer in layers], dim=1)  # adapters
    if kept is None or type(layers[0].weight) not in PLAIN_TYPES:
        return _exact(values, *_joined_parameters(layers))
    if kept.parameters is None:
        with torch.enable_grad():  # the backward pass goes through this cast
            weight, bias = _joined_parameters(layers)
            kept.parameters = weight.to(autocast_type(values.device) or weight.dtype), bias
    return _linear_with(*kept.parameters, values, kept)


def _linear_with(weight: Tensor, bias: Tensor | None, values: Tensor, kept: Kept | None = None) -> Tensor:
    if kept is None or kept.outputs is None:
        return _exact(values, weight, bias)
    return _Linear.apply(values.to(weight.dtype), weight, bias, kept.outputs.to(weight.dtype))


def _learns_in_fp32(parameter: Any) -> bool:
    return type(parameter) is nn.Parameter and parameter.requires_grad and parameter.dtype == torch.float32


def _cast_together(parts: list[list[Any]], dtype: torch.dtype) -> list[Callable[..., Tensor]]:
    """`parts` has each group's weights and then its biases."""
    flat = torch.cat([each.flatten() for part in parts for each in part]).to(dtype)
    cast = flat.split([sum(each.numel() for each in part) for part in parts])
    pairs = zip(cast[::2], cast[1::2], strict=True)
    return [partial(_linear_with, weight.view(len(bias), -1), bias) for weight, bias in pairs]


def _exact(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if _suits_onednn(values, weight) and not torch.is_autocast_enabled("cpu"):
        return _Linear.apply(values, weight, bias, None)
    return nn.functional.linear(values, weight, bias)


def _suits_onednn(values: Tensor, weight: Tensor) -> bool:
    in_fp32 = values.is_cpu and values.dtype == weight.dtype == torch.float32
    return _ONEDNN_IS_QUICKER and in_fp32 and type(weight) in PLAIN_TYPES and not torch.compiler.is_compiling()


def _in_int8(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return encoder.int8_linear(values, weight, weight.new_zeros(len(weight)) if bias is None else bias)


def _joined_parameters(layers: Sequence[Any]) -> tuple[Tensor, Tensor | None]:
    weight = _joined([layer.weight for layer in layers], dim=0)
    return weight, None if layers[0].bias is None else _joined([layer.bias for layer in layers], dim=0)


def _joined(parts: list[Tensor], dim: int) -> Tensor:
    return torch.cat(parts, dim) if len(parts) > 1 else parts[0]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor, bias: Tensor | None, known: Tensor | None) -> Tensor:
        context.save_for_backward(values, weight)
        return _product(values, weight, bias) if known is None else known

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (values, weight), needed = context.saved_tensors, context.needs_input_grad
        return (
            _product(gradient, weight.T, None) if needed[0] else None,
            gradient.T @ values if needed[1] else None,  # oneDNN would first copy the transposed gradient
            gradient.sum(dim=0) if needed[2] else None,
            None,
        )


def _product(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if _suits_onednn(values, weight):
        return torch.ops.mkldnn._linear_pointwise(values, weight, bias, "none", [], "")
    return nn.functional.linear(values, weight, bias)
