"""Attention on packed rows by torch's variable-length flash kernel.

`torch.nn.attention.varlen.varlen_attn` wraps the same operation, but without its dropout.
"""

from functools import cache

import torch
from torch import Tensor

from tabs_kernels.encoder.problem import Packing

_WIDEST_HEAD = 128  # that every card from sm_80 on can differentiate


def takes(qkv: Tensor, width: int) -> bool:
    fits = qkv.dtype in (torch.float16, torch.bfloat16) and width % 8 == 0 and width <= _WIDEST_HEAD
    return qkv.is_cuda and fits and _has_kernel(qkv.device) and torch.backends.cuda.flash_sdp_enabled()


def attention(qkv: Tensor, packing: Packing, heads: int, dropout: float, is_causal: bool, reach: int | None) -> Tensor:
    window = (
        {} if reach is None else {"window_size_left": reach - 1, "window_size_right": (reach - 1) * (not is_causal)}
    )
    offsets, longest = packing.device_offsets, packing.longest
    queries, keys, values = qkv.view(len(qkv), 3, heads, -1).unbind(1)
    attended, *_ = torch.ops.aten._flash_attention_forward.default(
        queries, keys, values, offsets, offsets, longest, longest, dropout, is_causal, False, **window
    )
    return attended.flatten(1)


@cache
def _has_kernel(device: torch.device) -> bool:
    is_built = torch.version.hip is None and torch.backends.cuda.is_flash_attention_available()
    return is_built and torch.cuda.get_device_capability(device) >= (8, 0)
