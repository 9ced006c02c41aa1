"""torch's attention on packed rows, which needs no padded grid. No GPU has run it, so `TABS_VARLEN=1` turns it on."""

import math
import os

import torch
from torch import Tensor
from torch.nn import functional

from tabs_kernels.encoder.problem import Heads, Packing

_WIDTH_UNIT, _WIDEST = 8, 128  # of a head, in FlashAttention


def takes(qkv: Tensor, heads: Heads) -> bool:
    """It has no dropout, so in training it serves only the models that have none either."""
    if os.environ.get("TABS_VARLEN") != "1" or not _has_flash_attention(qkv.device):
        return False
    is_usual = not heads.dropout and math.isclose(heads.scale, heads.width**-0.5)
    fits = heads.width % _WIDTH_UNIT == 0 and heads.width <= _WIDEST
    return is_usual and fits and qkv.dtype in (torch.float16, torch.bfloat16)


def attention(qkv: Tensor, packing: Packing, heads: Heads) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn

    queries, keys, values = (part.transpose(0, 1) for part in heads.split(qkv[: packing.rows]))
    offsets = packing.offsets_on_device.int()
    attended = varlen_attn(queries, keys, values, offsets, offsets, packing.longest, packing.longest)
    assert isinstance(attended, Tensor)
    return functional.pad(attended.flatten(1), (0, 0, 0, len(qkv) - packing.rows))


def _has_flash_attention(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
