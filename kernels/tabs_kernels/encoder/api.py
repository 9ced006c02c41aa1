"""Checks the shapes, and runs the C kernels where they fit and torch elsewhere."""

from typing import Any

import torch
from torch import Tensor, nn

from tabs_kernels.backends import Backends
from tabs_kernels.encoder import plain_torch, variable_length
from tabs_kernels.encoder.problem import Distances, Heads, Packing, RowDraw

_BACKENDS = Backends(__package__)


def attention(qkv: Tensor, packing: Packing, heads: Heads, distances: Distances | None = None) -> Tensor:
    """From `[rows, all heads × width]` to `[rows, hidden]`. Each row attends to its own window; spare rows give 0."""
    columns = (heads.query_count + 2 * heads.key_count) * heads.width
    if qkv.shape[1:] != (columns,) or len(qkv) < packing.rows or heads.query_count % heads.key_count:
        raise ValueError(f"qkv has shape {list(qkv.shape)}, for {packing.rows} rows and {heads}")
    if heads.reach is not None and heads.reach >= packing.longest:
        heads = heads._replace(reach=None)
    is_limited = heads.is_causal or heads.reach is not None
    if distances is not None:
        shapes = distances.buckets.shape, distances.vectors.shape[1:]
        if (
            is_limited
            or heads.query_count != heads.key_count
            or shapes != ((2 * packing.longest - 1,), (columns * 2 // 3,))
        ):
            raise ValueError(f"distances of shapes {shapes} do not fit windows of {packing.longest} rows and {heads}")
    if packing.is_fixed or (is_limited and packing.is_key is not None):
        return plain_torch.attention(qkv, packing, heads, distances)
    if not is_limited and packing.is_key is None and distances is None and variable_length.takes(qkv, heads):
        return variable_length.attention(qkv, packing, heads)
    return _backend(qkv, heads.width, heads.dropout).attention(qkv, packing, heads, distances)


def gelu(values: Tensor) -> Tensor:
    return _backend(values, values.shape[-1], 0).gelu(values)


def gelu_backward(values: Tensor, gradient: Tensor) -> Tensor:
    """The gradient of `values`, given that of `gelu(values)`."""
    if values.shape != gradient.shape or values.device != gradient.device:
        raise ValueError(f"values {list(values.shape)} and gradient {list(gradient.shape)} do not fit")
    return _backend(values, values.shape[-1], 0).gelu_backward(values, gradient.to(values.dtype))


def residual_norm(states: Tensor, values: Tensor, norm: nn.LayerNorm, dropout: float) -> tuple[Tensor, Tensor]:
    """`norm(states + dropout(values))`, twice: for the next sum, and for the next product, which may get it in bf16."""
    if states.shape != values.shape or states.shape[1:] != norm.weight.shape or states.device != values.device:
        raise ValueError(f"states {list(states.shape)} and values {list(values.shape)} do not fit each other or {norm}")
    return _backend(values, values.shape[1], dropout).residual_norm(states, values, norm, dropout)


def has_int8_products() -> bool:
    """Whether this processor's kernels have int8 products."""
    cpu = _BACKENDS.load("cpu")
    return not isinstance(cpu, str) and cpu.native.instruction_set() != "portable"


def takes_int8(values: Tensor, weight: Tensor) -> bool:
    """Whether `int8_linear` would work in int8."""
    cpu = _BACKENDS.load("cpu")
    return not isinstance(cpu, str) and cpu.takes_int8(values, weight)


def int8_linear(values: Tensor, weight: Tensor, bias: Tensor | None = None, at_random: bool = False) -> Tensor:
    """A linear layer on `[rows, inputs]`, with no gradient. Where the C kernel fits, it works in int8.

    With `at_random`, each number is rounded up or down so that the result is exact in the mean. Either matrix may be
    a transposed view. A row or an output with a NaN or an inf among its values or weights gives NaN.
    """
    shapes = [list(part.shape) for part in (values, weight, weight[:, 0] if bias is None else bias)]
    if values.dim() != 2 or shapes[1] != [*shapes[2], values.shape[1]] or weight.device != values.device:
        raise ValueError("values {}, weight {} and bias {} do not fit".format(*shapes))
    backend: Any = _BACKENDS.load("cpu") if takes_int8(values, weight) else plain_torch
    return backend.int8_linear(values, weight, bias, at_random)


def row_weights(gradient: Tensor, draw: RowDraw) -> Tensor:
    """Draws rows of `[rows, width]`. Returns `[rows]`: one over its chance for a drawn row, and 0 for the others.

    So the weighted rows are the gradient in the mean. With a NaN or an inf in it, every nonzero row is taken.
    """
    if gradient.dim() != 2 or not gradient.numel() or not (draw.variance > 0 and 0 <= draw.offset < 1):
        raise ValueError(f"cannot draw rows of a gradient of shape {list(gradient.shape)} with {draw}")
    return _backend(gradient, gradient.shape[1], 0).row_weights(gradient, draw)


def draws_by_count(gradient: Tensor) -> bool:
    """Whether `draw_by_count` is the quicker draw here: on a GPU, where the Triton kernel has passed its check."""
    return (
        gradient.is_cuda
        and gradient.dtype != torch.float64
        and _BACKENDS.resolve("auto", gradient.device, gradient) == "triton"
    )


def draw_by_count(gradient: Tensor, draw: RowDraw, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Draws at most `count` rows, with chances in proportion to their norms, and without waiting for the device.

    Returns the rows over their chances, `[count, width]`; their numbers, `[count]`; and the share of the rows that
    `row_weights` would have drawn. Spare slots have zeros. A NaN or an inf in the gradient gives NaN in all.
    """
    if gradient.dim() != 2 or not gradient.numel() or count < 1 or not (draw.variance > 0 and 0 <= draw.offset < 1):
        raise ValueError(f"cannot draw {count} rows of a gradient of shape {list(gradient.shape)} with {draw}")
    return _BACKENDS.load(_BACKENDS.resolve("triton", gradient.device, gradient)).draw_by_count(gradient, draw, count)


def _backend(values: Tensor, width: int, dropout: float) -> Any:
    if torch.compiler.is_compiling():
        return plain_torch
    cpu = _BACKENDS.load("cpu")
    return cpu if not isinstance(cpu, str) and cpu.takes(values, width, dropout) else plain_torch
