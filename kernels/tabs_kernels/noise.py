"""The ε that every back end draws: Philox4x32-10 and Box-Muller. The C and Triton kernels mirror this file.

ε is a pure function of (seed, stream, row, column, draw), so any part of it can be drawn anywhere, in any order.
Weights use row = class and column = hidden unit; sampled logits use row = token and column = class.
"""

import math

import torch
from torch import Tensor

from tabs_kernels.arguments import signed_seed, whole_number

WEIGHT_STREAM = 0
LOGIT_STREAM = 1

_WORD = 0xFFFFFFFF


def noise(seed: int, n_samples: int, classes: int, hidden: int) -> Tensor:
    """The ε from which every back end of `tabs.vote` draws its weights.

    Args:
        seed, n_samples: as given to `tabs.vote`.
        classes, hidden: the shape of μ.

    Returns:
        `[n_samples, classes, hidden + 1]` in float32. The last column is the bias's.

    Example:
        >>> import tabs
        >>> tabs.noise(0, 32, 9, 768).shape
        torch.Size([32, 9, 769])
    """
    rows = torch.arange(whole_number("classes", classes, 1))
    columns = whole_number("hidden", hidden, 1) + 1
    draws = whole_number("n_samples", n_samples, 1)
    return normals(signed_seed(seed), WEIGHT_STREAM, rows, columns, draws).transpose(0, 1).contiguous()


def normals(seed: int, stream: int, rows: Tensor, columns: int, draws: int) -> Tensor:
    """ε as `[rows, draws, columns]`. One Philox counter gives four neighbouring columns."""
    row = rows[:, None, None]
    draw = torch.arange(draws, device=rows.device)[:, None]
    group = torch.arange((columns + 3) // 4, device=rows.device)
    bits = philox(seed, group, draw, row & _WORD, 2 * (row >> 32) + stream)
    four = torch.stack([*_box_muller(bits[0], bits[1]), *_box_muller(bits[2], bits[3])], dim=-1)
    return four.flatten(-2)[..., :columns]


def philox(seed: int, c0: Tensor, c1: Tensor, c2: Tensor, c3: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Philox4x32-10 on 32-bit words held in int64. Products wrap, which keeps all of their 64 bits."""
    key0, key1 = seed & _WORD, (seed >> 32) & _WORD
    for _ in range(10):
        product0, product2 = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1 = ((product2 >> 32) ^ c1 ^ key0) & _WORD, product2
        c2, c3 = ((product0 >> 32) ^ c3 ^ key1) & _WORD, product0
        key0, key1 = (key0 + 0x9E3779B9) & _WORD, (key1 + 0xBB67AE85) & _WORD
    return c0, c1 & _WORD, c2, c3 & _WORD


def _box_muller(radius_bits: Tensor, angle_bits: Tensor) -> tuple[Tensor, Tensor]:
    # 24 bits each, so that both uniforms are exact in float32. Apple's GPUs have no float64.
    dtype = torch.float32 if radius_bits.device.type == "mps" else torch.float64
    radius = (-2 * (((radius_bits >> 8) + 1).to(dtype) / 2**24).log()).sqrt()
    angle = (angle_bits >> 8).to(dtype) * (2 * math.pi / 2**24)
    return (radius * angle.cos()).float(), (radius * angle.sin()).float()
