"""The C kernels' back end. The kernels themselves are in csrc/."""

from typing import Any

import torch
from torch import Tensor, nn

from tabs_kernels import native
from tabs_kernels.derivatives import first_order_only
from tabs_kernels.encoder.problem import Distances, Heads, Packing, RowDraw

_NORM_ROWS = 32  # as in encoder.h
_WIDTH_UNIT = 16  # the widest vector
_OUTPUT_UNIT = 64  # the widest panel of int8_linear.h


def takes(values: Tensor, width: int, dropout: float) -> bool:
    fits = values.dtype in (torch.float32, torch.bfloat16) and width % _WIDTH_UNIT == 0 and dropout < 1
    return fits and native.obstacle(values) is None


def attention(qkv: Tensor, packing: Packing, heads: Heads, distances: Distances | None) -> Tensor:
    buckets = vectors = None
    if distances is not None:
        buckets, vectors = distances.buckets.int().contiguous(), distances.vectors.float().contiguous()
        if buckets[0] < 0 or buckets[-1] >= len(vectors) or (buckets.diff() < 0).any():
            raise ValueError(f"the buckets of distances must never fall, and lie from 0 to {len(vectors) - 1}")
    shape = len(packing.lengths), packing.longest, heads.query_count, heads.key_count, heads.width
    behind = (heads.reach or packing.longest) - 1
    scoring = behind, 0 if heads.is_causal else behind, 0 if vectors is None else len(vectors), heads.scale
    call = (*shape, *scoring, qkv.dtype == torch.bfloat16), _draw(heads.dropout)
    return _Attention.apply(qkv.contiguous(), vectors, buckets, packing, call, heads.query_count * heads.width)


def gelu(values: Tensor) -> Tensor:
    return _Gelu.apply(values.contiguous())


def gelu_backward(values: Tensor, gradient: Tensor) -> Tensor:
    return _activate(values.contiguous(), gradient.contiguous())


def residual_norm(states: Tensor, values: Tensor, norm: nn.LayerNorm, dropout: float) -> tuple[Tensor, Tensor]:
    weight, bias = norm.weight.float().contiguous(), norm.bias.float().contiguous()
    result, copy = _ResidualNorm.apply(
        states.float().contiguous(), values.contiguous(), weight, bias, norm.eps, _draw(dropout)
    )
    return result, result if copy is None else copy


def takes_int8(values: Tensor, weight: Tensor) -> bool:
    fits = values.dtype == weight.dtype == torch.float32 and len(weight) % _OUTPUT_UNIT == 0 and values.numel() > 0
    return fits and all(takes(part, part.shape[0 if _is_transposed(part) else 1], 0) for part in (values, weight))


def int8_linear(values: Tensor, weight: Tensor, bias: Tensor | None, at_random: bool) -> Tensor:
    (rows, inputs), outputs = values.shape, len(weight)
    given = [part if _is_transposed(part) else part.contiguous() for part in (values, weight)]
    rounded = values.new_empty(outputs, inputs + -inputs % _WIDTH_UNIT, dtype=torch.int8), *values.new_empty(2, outputs)
    bias, result = None if bias is None else bias.float().contiguous(), values.new_empty(rows, outputs)
    shape, rounding = (rows, inputs, outputs, *map(_is_transposed, given)), (at_random, _seed() if at_random else 0)
    addresses = native.addresses(*given, bias, *rounded, result)
    native.module.int8_linear(native.instruction_set(), torch.get_num_threads(), shape, rounding, addresses)
    return result


def _is_transposed(matrix: Tensor) -> bool:
    return matrix.stride() == (1, len(matrix)) and len(matrix) % _WIDTH_UNIT == 0


def row_weights(gradient: Tensor, draw: RowDraw) -> Tensor:
    rows, shape = gradient.contiguous(), (*gradient.shape, gradient.dtype == torch.bfloat16)
    norms, weights = (rows.new_empty(len(rows), dtype=dtype) for dtype in (torch.float64, torch.float32))
    addresses = native.addresses(rows, norms, weights)
    native.module.row_weights(native.instruction_set(), torch.get_num_threads(), shape, draw, addresses)
    return weights


def _draw(rate: float) -> tuple[int, float]:
    return _seed() if rate else 0, rate


def _seed() -> int:
    """64 bits from torch's stream, so saving that stream is enough to resume."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(-(2**63), None))


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        qkv: Tensor,
        vectors: Tensor | None,
        buckets: Tensor | None,
        packing: Packing,
        call: tuple[Any, ...],
        hidden: int,
    ) -> Tensor:
        context.save_for_backward(buckets, qkv, vectors)
        context.call = call, packing
        result = qkv.new_empty(len(qkv), hidden)
        result[packing.rows :] = 0
        _attend(*context.call, buckets, qkv, vectors, None, result, None)
        return result

    @staticmethod
    @first_order_only
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        buckets, qkv, vectors = context.saved_tensors
        results = torch.zeros_like(qkv), None if vectors is None else torch.empty_like(vectors)
        _attend(*context.call, buckets, qkv, vectors, gradient.contiguous(), *results)
        return *results, None, None, None, None


def _attend(call: tuple[Any, ...], packing: Packing, *tensors: Tensor | None) -> None:
    addresses = native.addresses(packing.offsets, packing.is_key, *tensors)
    native.module.attention(native.instruction_set(), torch.get_num_threads(), *call, addresses)


class _Gelu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        context.save_for_backward(values)
        return _activate(values, None)

    @staticmethod
    @first_order_only
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor]:
        return (gelu_backward(context.saved_tensors[0], gradient),)


def _activate(values: Tensor, gradient: Tensor | None) -> Tensor:
    result, in_bf16 = torch.empty_like(values), values.dtype == torch.bfloat16
    addresses = native.addresses(values, gradient, result)
    native.module.gelu(native.instruction_set(), torch.get_num_threads(), values.numel(), in_bf16, addresses)
    return result


class _ResidualNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        states: Tensor,
        values: Tensor,
        weight: Tensor,
        bias: Tensor,
        epsilon: float,
        dropout: tuple[int, float],
    ) -> tuple[Tensor, Tensor | None]:
        in_bf16 = values.dtype == torch.bfloat16
        saved = weight, bias, torch.empty_like(states), states.new_empty(len(states))
        context.save_for_backward(*saved)
        context.call = (*states.shape, in_bf16, epsilon), dropout
        result, copy = torch.empty_like(states), torch.empty_like(values) if in_bf16 else None
        _normalise(context.call, *saved, states, values, result, copy, None)
        return result, copy

    @staticmethod
    @first_order_only
    def backward(context: Any, gradient: Tensor, of_copy: Tensor | None) -> tuple[Tensor | None, ...]:
        (rows, width, in_bf16, _), _ = context.call
        states = gradient.new_empty(rows, width)
        values = torch.empty_like(states, dtype=torch.bfloat16 if in_bf16 else torch.float32)
        parts = states.new_empty(-(-rows // _NORM_ROWS), 2, width)
        given = gradient.contiguous(), None if of_copy is None else of_copy.contiguous()
        _normalise(context.call, *context.saved_tensors, states, values, *given, parts)
        return states, values, *parts.sum(dim=0), None, None


def _normalise(call: tuple[Any, ...], *tensors: Tensor | None) -> None:
    native.module.residual(native.instruction_set(), torch.get_num_threads(), *call, native.addresses(*tensors))
