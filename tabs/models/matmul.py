"""A linear layer's products, on a CPU by the library that is quickest for them, and in few shapes."""

from collections.abc import Callable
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


def row_padding(model: nn.Module, in_int8: bool) -> Callable[[Tensor], Tensor]:
    """`in_common_shape` if oneDNN will make this model's products. MKL and our int8 kernel take any shape."""
    in_fp32 = next(model.parameters()).dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return (lambda indices: indices) if in_fp32 and (in_int8 or not _ONEDNN_IS_QUICKER) else in_common_shape


def in_common_shape(indices: Tensor) -> Tensor:
    """On a CPU, with zeros added up to one of a few dozen lengths.

    oneDNN compiles and keeps a kernel for each shape that it meets. With a new shape in every step, that takes more
    time than a small model's products, and gigabytes.
    """
    if not indices.is_cpu:
        return indices
    unit = max(_FEWEST_ROWS, 2 ** (len(indices).bit_length() - _SIGNIFICANT_BITS))
    return nn.functional.pad(indices, (0, -len(indices) % unit))


def linear(values: Tensor, *layers: Any, with_gelu: bool = False) -> Tensor:
    """The layers' outputs side by side, for `[rows, width]`. One wide product is quicker than several."""
    kinds = {type(layer) for layer in layers}
    if kinds == {Int8Linear}:
        return _rounded(values, *_joined_parameters(layers), with_gelu)
    if kinds <= {nn.Linear, QuickLinear}:
        result = _exact(values, *_joined_parameters(layers))
    else:  # adapters
        result = _joined([layer(values) for layer in layers], dim=1)
    return encoder.gelu(result) if with_gelu else result


def int8_is_quicker(device: torch.device) -> bool:
    """Than the products of training. They are not where bf16 has matrix units: on a GPU, and with AMX."""
    has_tiles = torch.is_autocast_enabled("cpu") and getattr(torch.cpu, "_is_amx_tile_supported", lambda: False)()
    return device.type == "cpu" and not has_tiles and encoder.rounds_quickly()


class QuickLinear(nn.Linear):
    def forward(self, values: Tensor) -> Tensor:
        return _exact(values.reshape(-1, self.in_features), self.weight, self.bias).view(*values.shape[:-1], -1)


class Int8Linear(nn.Linear):
    """Rounds its weights and inputs anew in every call, and gives no gradient."""

    def forward(self, values: Tensor) -> Tensor:
        return _rounded(values.reshape(-1, self.in_features), self.weight, self.bias).view(*values.shape[:-1], -1)


def _exact(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    in_fp32 = values.is_cpu and values.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    is_plain = type(weight) in PLAIN_TYPES
    return (_OneDnnLinear.apply if _ONEDNN_IS_QUICKER and in_fp32 and is_plain else nn.functional.linear)(
        values, weight, bias
    )


def _rounded(values: Tensor, weight: Tensor, bias: Tensor | None, with_gelu: bool = False) -> Tensor:
    return encoder.rounded_linear(values, weight, weight.new_zeros(len(weight)) if bias is None else bias, with_gelu)


def _joined_parameters(layers: tuple[Any, ...]) -> tuple[Tensor, Tensor | None]:
    weight = _joined([layer.weight for layer in layers], dim=0)
    return weight, None if layers[0].bias is None else _joined([layer.bias for layer in layers], dim=0)


def _joined(parts: list[Tensor], dim: int) -> Tensor:
    return torch.cat(parts, dim) if len(parts) > 1 else parts[0]


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(values, weight)
        return _product(values, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (values, weight), needed = context.saved_tensors, context.needs_input_grad
        return (
            _product(gradient, weight.T, None) if needed[0] else None,
            gradient.T @ values if needed[1] else None,  # oneDNN would first copy the transposed gradient
            gradient.sum(dim=0) if needed[2] else None,
        )


def _product(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(values, weight, bias, "none", [], "")
