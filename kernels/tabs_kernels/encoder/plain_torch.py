"""For any device. It is also the reference for the C kernels, except the draw of rows, which has its own."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from tabs_kernels.derivatives import first_order_only
from tabs_kernels.encoder.problem import LEVELS, LEVELS_TO_A_HALVING, Distances, Heads, Packing, RowDraw

_LONGEST_FOR_PLAIN_ATTENTION = 128  # it keeps length × length weights
_LONGEST_IN_A_GRID = 512  # a longer window is worth a call of its own, which needs neither padding nor a mask
_MASK_ALIGNMENT = 16


def attention(qkv: Tensor, packing: Packing, heads: Heads, distances: Distances | None = None) -> Tensor:
    spare = len(qkv) - packing.rows
    qkv = qkv[: packing.rows] if spare else qkv
    needs_mask = packing.is_fixed or packing.is_key is not None or heads.reach is not None or distances is not None
    if packing.longest > _LONGEST_IN_A_GRID and not needs_mask:
        packed = torch.cat([_attended(window[None], heads, None) for window in qkv.split(packing.lengths.tolist())])
    else:
        packed = _attended_in_a_grid(qkv, packing, heads, distances)
    return functional.pad(packed, (0, 0, 0, spare)) if spare else packed


def _attended_in_a_grid(qkv: Tensor, packing: Packing, heads: Heads, distances: Distances | None) -> Tensor:
    grid = packing.grid
    # A fixed shape's spare rows share a cell with a real one, and distances would learn from the padding's gradient.
    gathered = _selected if packing.is_fixed or distances is not None else _Gather.apply
    padded = gathered(qkv, rows := grid.rows.flatten(), grid.cells).view(*grid.rows.shape, -1)
    if (key := (qkv.dtype, heads.is_causal, heads.reach)) not in packing.masks:
        packing.masks[key] = _mask(packing, *key)
    mask = packing.masks[key] if distances is None else packing.masks[key] + _by_distance(padded, heads, distances)
    with _quickest_attention(qkv, packing.longest):
        return gathered(_attended(padded, heads, mask), grid.cells, rows)


def _attended(qkv: Tensor, heads: Heads, mask: Tensor | None) -> Tensor:
    """From `[windows, length, all heads × width]` to `[windows × length, hidden]`."""
    queries, keys, values = heads.split(qkv)
    with nullcontext() if torch.compiler.is_compiling() else without_cudnn_attention():
        attended = functional.scaled_dot_product_attention(
            queries, keys, values, mask, heads.dropout, is_causal=heads.is_causal and mask is None, scale=heads.scale
        )
    return attended.transpose(1, 2).flatten(2).flatten(0, 1)


def _by_distance(qkv: Tensor, heads: Heads, distances: Distances) -> Tensor:
    """What the distances add to the scores, as `[windows, heads, length, length]`."""
    (queries, keys, _), length = heads.split(qkv), qkv.shape[1]
    vectors = heads.scale * distances.vectors.to(qkv.dtype).view(-1, 2, heads.query_count, heads.width)
    of_queries, of_keys = vectors.permute(1, 2, 3, 0)  # each [heads, width, buckets]
    places = torch.arange(length, device=qkv.device)
    buckets = distances.buckets.long()[places[:, None] - places + length - 1].expand(*queries.shape[:2], -1, -1)
    return (queries @ of_keys).gather(3, buckets) + (keys @ of_queries).mT.gather(2, buckets)


def _selected(values: Tensor, there: Tensor, back: Tensor) -> Tensor:
    return values.index_select(0, there)


class _Gather(torch.autograd.Function):
    """Between packed rows and the grid, with a gather for the gradient too, in place of atomic sums.

    That gives the padding a gradient. It does no harm, since padding attends only to padding, and is then dropped.
    """

    @staticmethod
    def forward(context: Any, values: Tensor, there: Tensor, back: Tensor) -> Tensor:
        context.save_for_backward(back)
        return values.index_select(0, there)

    @staticmethod
    @first_order_only
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient.index_select(0, *context.saved_tensors), None, None


def _mask(packing: Packing, dtype: torch.dtype, is_causal: bool, reach: int | None) -> Tensor:
    """As the GPU's kernels want it, or each call would convert it: to be added, and in rows that are aligned."""
    filled = packing.grid.filled
    allowed, longest = filled[:, None, :, None] == filled[:, None, None], filled.shape[1]
    if packing.is_key is not None:
        allowed = allowed & (packing.is_key[packing.grid.rows] | ~filled)[:, None, None]
    if is_causal or reach is not None:
        places = torch.arange(longest, device=filled.device)
        behind, reach = places[:, None] - places, reach or longest
        allowed = allowed & (behind < reach) & (behind > (-1 if is_causal else -reach))
    mask = allowed.new_full((*allowed.shape[:-1], longest + -longest % _MASK_ALIGNMENT), -torch.inf, dtype=dtype)
    return mask[..., :longest].masked_fill_(allowed, 0)


def _quickest_attention(qkv: Tensor, longest: int) -> AbstractContextManager[Any]:
    """On a CPU, the fused attention's backward pass is several times slower in bf16 than plain fp32 products."""
    learns_in_bf16 = qkv.is_cpu and qkv.requires_grad and qkv.dtype == torch.bfloat16
    return sdpa_kernel(SDPBackend.MATH) if learns_in_bf16 and longest <= _LONGEST_FOR_PLAIN_ATTENTION else nullcontext()


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """cuDNN's attention builds a plan for each new shape, and a run has dozens. torch's other kinds need none."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


def gelu(values: Tensor) -> Tensor:
    return functional.gelu(values)


def gelu_backward(values: Tensor, gradient: Tensor) -> Tensor:
    return torch.ops.aten.gelu_backward(gradient, values)


def residual_norm(states: Tensor, values: Tensor, norm: nn.LayerNorm, dropout: float) -> tuple[Tensor, Tensor]:
    result = norm(states + torch.dropout(values, dropout, train=True))
    return result, result.to(values.dtype)


@torch.no_grad()
def int8_linear(values: Tensor, weight: Tensor, bias: Tensor | None = None, at_random: bool = False) -> Tensor:
    """Without the rounding."""
    return functional.linear(values, weight, bias)


def row_weights(gradient: Tensor, draw: RowDraw) -> Tensor:
    norms = torch.linalg.vector_norm(gradient, dim=1, dtype=torch.float64)
    rising, is_nonzero = norms.sort().values, norms != 0
    levels = rising[-1] * (torch.arange(LEVELS, dtype=norms.dtype, device=norms.device) / -LEVELS_TO_A_HALVING).exp2()
    moments = functional.pad(torch.stack([rising.sign(), rising, rising.square()]).cumsum(1), (1, 0))
    counts, sums, squares = moments[:, torch.searchsorted(rising, levels)]  # of the nonzero rows below each level
    allowed = draw.variance * moments[2, -1] * (counts - sums / levels) / moments[0, -1]
    level = levels.where((levels * sums - squares <= allowed) & moments[2, -1].isfinite(), 0).max()
    chances = torch.where(level > 0, (norms / level).clamp(max=1), is_nonzero)
    reached = (functional.pad(chances.where(chances < 1, 0).cumsum(0), (1, 0)) + draw.offset).floor()
    return (1 / chances).where((chances == 1) | (reached.diff() > 0) & is_nonzero, 0).float()
