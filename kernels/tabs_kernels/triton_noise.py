# mypy: ignore-errors
"""The same ε as noise.py, inside a Triton kernel."""

import triton
import triton.language as tl

WEIGHT_STREAM = tl.constexpr(0)
LOGIT_STREAM = tl.constexpr(1)


@triton.jit
def four_normals(seed, STREAM: tl.constexpr, row, group, draw):
    """Returns four normal values of ε. The three indices broadcast against each other.

    Args:
        seed: the key of the generator.
        STREAM: `WEIGHT_STREAM` or `LOGIT_STREAM`.
        row: the class whose weights are drawn, or the voting token whose logits are.
        group: picks the columns 4 * group to 4 * group + 3, which are hidden units or classes.
        draw: the number of the draw.
    """
    zero = (row * 0 + group * 0 + draw * 0).to(tl.uint32)
    high = (2 * (row.to(tl.int64) >> 32) + STREAM).to(tl.uint32)
    a, b, c, d = tl.philox(
        seed, zero + group.to(tl.uint32), zero + draw.to(tl.uint32), zero + row.to(tl.uint32), zero + high
    )
    first, second = _box_muller(a, b)
    third, fourth = _box_muller(c, d)
    return first, second, third, fourth


@triton.jit
def _box_muller(radius_bits, angle_bits):
    radius = tl.sqrt(-2.0 * tl.log(((radius_bits >> 8) + 1).to(tl.float32) * (1.0 / 16777216)))

    # The nearest quarter turn comes from the integer, which spares tl.sin's costly range reduction.
    turn = (angle_bits >> 8).to(tl.int32)
    quarter = (turn + 2097152) >> 22
    x = (turn - (quarter << 22)).to(tl.float32) * (6.283185307179586 / 16777216)
    x2 = x * x
    sine = x + x * x2 * (-1 / 6 + x2 * (1 / 120 + x2 * (-1 / 5040 + x2 * (1 / 362880))))
    cosine = 1 + x2 * (-1 / 2 + x2 * (1 / 24 + x2 * (-1 / 720 + x2 * (1 / 40320))))

    swap = (quarter & 1) != 0
    first = tl.where(swap, sine, cosine) * tl.where(((quarter + 1) & 2) != 0, -radius, radius)
    second = tl.where(swap, cosine, sine) * tl.where((quarter & 2) != 0, -radius, radius)
    return first, second
