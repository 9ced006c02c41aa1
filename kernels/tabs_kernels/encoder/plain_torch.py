"""For any device, and the reference for the C kernels."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from tabs_kernels.encoder.problem import Packing

_LONGEST_FOR_PLAIN_ATTENTION = 128  # it keeps length × length weights


def attention(
    qkv: Tensor, packing: Packing, heads: int, dropout: float, is_causal: bool = False, reach: int | None = None
) -> Tensor:
    grid = packing.grid
    padded = qkv.index_select(0, grid.rows.flatten()).view(*grid.rows.shape, 3, heads, -1)
    queries, keys, values = padded.permute(2, 0, 3, 1, 4)  # each [windows, heads, longest, width]
    allowed = grid.filled[:, None, None]
    if is_causal or reach is not None:
        places = torch.arange(packing.longest, device=qkv.device)
        behind, reach = places[:, None] - places, reach or packing.longest
        # Padding attends to itself, or a row of the softmax could be empty.
        allowed = (allowed | (behind == 0)) & (behind < reach) & (behind > (-1 if is_causal else -reach))
    with _quickest_attention(qkv, packing.longest):
        attended = functional.scaled_dot_product_attention(queries, keys, values, allowed, dropout)
    packed = attended.transpose(1, 2).flatten(2).flatten(0, 1).index_select(0, grid.cells)
    return packed if len(qkv) == packing.rows else functional.pad(packed, (0, 0, 0, len(qkv) - packing.rows))


def _quickest_attention(qkv: Tensor, longest: int) -> AbstractContextManager[Any]:
    """On a CPU, the fused attention's backward pass is several times slower in bf16 than plain fp32 products."""
    learns_in_bf16 = qkv.is_cpu and qkv.requires_grad and qkv.dtype == torch.bfloat16
    return sdpa_kernel(SDPBackend.MATH) if learns_in_bf16 and longest <= _LONGEST_FOR_PLAIN_ATTENTION else nullcontext()


def gelu(values: Tensor) -> Tensor:
    return functional.gelu(values)


def residual_norm(states: Tensor, values: Tensor, norm: nn.LayerNorm, dropout: float) -> tuple[Tensor, Tensor]:
    result = norm(states + torch.dropout(values, dropout, train=True))
    return result, result


@torch.no_grad()
def rounded_linear(values: Tensor, weight: Tensor, bias: Tensor, with_gelu: bool) -> Tensor:
    """Without the rounding."""
    result = functional.linear(values, weight, bias)
    return gelu(result) if with_gelu else result
