"""The residual norm under a GPU's autocast, in six operations for both passes. Autograd would take nine."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from tabs_kernels.derivatives import first_order_only


def dropout_masks(count: int, like: Tensor, dropout: float) -> tuple[Tensor, ...]:
    """True where a value is kept. One draw makes them all."""
    return like.new_empty(count, *like.shape, dtype=torch.bool).bernoulli_(1 - dropout).unbind()


def residual_norm(
    states: Tensor, values: Tensor, norm: nn.LayerNorm, dropout: float, kept: Tensor
) -> tuple[Tensor, Tensor]:
    """`states` is in fp32, and `values` in less. `kept` may have more rows than they."""
    return _ResidualNorm.apply(states, values, norm.weight, norm.bias, norm.eps, kept[: len(values)], 1 / (1 - dropout))


class _ResidualNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        states: Tensor,
        values: Tensor,
        weight: Tensor,
        bias: Tensor,
        epsilon: float,
        kept: Tensor,
        scale: float,
    ) -> tuple[Tensor, Tensor]:
        total = torch.addcmul(states, values, kept, value=scale, out=torch.empty_like(states))  # autocast skips `out=`
        result, mean, per_deviation = torch.native_layer_norm(total, weight.shape, weight, bias, epsilon)
        context.save_for_backward(total, kept, mean, per_deviation, weight, bias)
        context.scale = scale
        return result, result.to(values.dtype)

    @staticmethod
    @first_order_only
    def backward(context: Any, gradient: Tensor, of_copy: Tensor) -> tuple[Tensor | None, ...]:
        total, kept, *of_norm = context.saved_tensors
        of_total, of_weight, of_bias = torch.ops.aten.native_layer_norm_backward(
            gradient + of_copy, total, total.shape[1:], *of_norm, [True] * 3
        )
        of_values = torch.addcmul(
            _zero(total.device), of_total, kept, value=context.scale, out=torch.empty_like(of_copy)
        )
        return of_total, of_values, of_weight, of_bias, None, None, None


@cache
def _zero(device: torch.device) -> Tensor:
    return torch.zeros((), device=device)
