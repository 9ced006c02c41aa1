"""For any device, and the reference for the C kernels."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tabs_kernels.encoder.problem import Packing


def attention(qkv: Tensor, packing: Packing, heads: int, dropout: float) -> Tensor:
    grid = packing.grid
    padded = qkv.index_select(0, grid.rows.flatten()).view(*grid.rows.shape, 3, heads, -1)
    queries, keys, values = padded.permute(2, 0, 3, 1, 4)  # each [windows, heads, longest, width]
    attended = functional.scaled_dot_product_attention(queries, keys, values, grid.filled[:, None, None], dropout)
    packed = attended.transpose(1, 2).flatten(2).flatten(0, 1).index_select(0, grid.cells)
    return packed if len(qkv) == packing.rows else functional.pad(packed, (0, 0, 0, len(qkv) - packing.rows))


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
