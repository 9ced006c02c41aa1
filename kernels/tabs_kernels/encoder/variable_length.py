"""torch's attention on packed rows, which needs no padded grid. No GPU has run it, so `TABS_VARLEN=1` turns it on."""

import os

import torch
from torch import Tensor
from torch.nn import functional

from tabs_kernels.encoder.problem import Packing

_WIDTH_UNIT, _WIDEST = 8, 128  # of a head, in FlashAttention


def takes(qkv: Tensor, heads: int, dropout: float) -> bool:
    """It has no dropout, so in training it serves only the models that have none either."""
    if os.environ.get("TABS_VARLEN") != "1" or not _has_flash_attention(qkv.device):
        return False
    width = qkv.shape[1] // (3 * heads)
    return (
        not dropout and qkv.dtype in (torch.float16, torch.bfloat16) and width % _WIDTH_UNIT == 0 and width <= _WIDEST
    )


def attention(qkv: Tensor, packing: Packing, heads: int) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn

    queries, keys, values = qkv[: packing.rows].view(packing.rows, 3, heads, -1).unbind(1)
    offsets = packing.offsets_on_device.int()
    attended = varlen_attn(queries, keys, values, offsets, offsets, packing.longest, packing.longest)
    assert isinstance(attended, Tensor)
    return functional.pad(attended.flatten(1), (0, 0, 0, len(qkv) - packing.rows))


def _has_flash_attention(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
