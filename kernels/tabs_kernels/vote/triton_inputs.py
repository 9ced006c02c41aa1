# mypy: ignore-errors
"""The kernel's inputs, and how a tile of them is read. An input that is absent is None, and compiles to nothing.

A slot is a token's place in the results, padding included.
"""

from typing import NamedTuple

import triton
import triton.language as tl

INF = tl.constexpr(float("inf"))
MEAN_CLASSES = tl.constexpr(16)  # the narrowest product that matrix units take


class Tokens(NamedTuple):
    p_features: tl.tensor
    p_mask: tl.tensor | None
    p_student: tl.tensor | None
    row_length: tl.tensor | None  # slots in a padded sentence; None if the tokens are packed
    sentence_stride: tl.tensor | None
    token_stride: tl.tensor
    hidden_stride: tl.tensor


class Teacher(NamedTuple):
    p_mu: tl.tensor
    p_rho: tl.tensor
    p_bias_mu: tl.tensor | None
    p_bias_rho: tl.tensor | None
    classes: tl.tensor
    hidden: tl.tensor
    draws: tl.tensor
    seed: tl.tensor


@triton.jit
def feature_rows(tokens, b_slot, CONFIG: tl.constexpr):
    if tokens.row_length is None:
        b_start = b_slot * tokens.token_stride
    else:
        b_row = b_slot // tokens.row_length
        b_start = b_row * tokens.sentence_stride + (b_slot - b_row * tokens.row_length) * tokens.token_stride
    return tl.multiple_of(tokens.p_features + b_start, CONFIG.ALIGN)


@triton.jit
def load_features(tokens, p_rows, m_rows, b_unit, hidden):
    """Loads the units `b_unit` of the rows that start at `p_rows`, in fp32. Outside `m_rows` and `hidden` it is 0."""
    p_values = p_rows[:, None] + b_unit[None, :].to(tl.int64) * tokens.hidden_stride
    return tl.load(p_values, m_rows[:, None] & (b_unit < hidden)[None, :], other=0).to(tl.float32)


@triton.jit
def load_parameters(p_table, teacher, b_class, b_unit, ABSENT: tl.constexpr, CONFIG: tl.constexpr):
    """Loads [classes, units] of μ or ρ from `p_table`. Places beyond the table get the value `ABSENT`."""
    p_rows = tl.multiple_of(p_table + b_class.to(tl.int64) * teacher.hidden, CONFIG.ALIGN)
    m_present = (b_class < teacher.classes)[:, None] & (b_unit < teacher.hidden)[None, :]
    return tl.load(p_rows[:, None] + b_unit[None, :], m_present, other=ABSENT)


@triton.jit
def load_biases(p_table, teacher, b_class, ABSENT: tl.constexpr):
    """Loads [classes] of the bias's μ or ρ from `p_table`. Places beyond it, or all if it is None, get `ABSENT`."""
    if p_table is None:
        b_values = tl.full(b_class.shape, ABSENT, tl.float32)
    else:
        b_values = tl.load(p_table + b_class, b_class < teacher.classes, other=ABSENT)
    return b_values


@triton.jit
def add_product(b_sum, b_excess, b_left, b_right, CONFIG: tl.constexpr):
    """Adds `b_left @ b_right` to `b_sum` by Kahan's method, so that the error does not grow with the width.

    `b_excess` is the last addition's error. Returns the new sum and its error.
    """
    b_part = tl.dot(b_left, b_right, input_precision=CONFIG.PRECISION) - b_excess
    b_total = b_sum + b_part
    return b_total, (b_total - b_sum) - b_part


@triton.jit
def softplus(b_x):
    b_small = tl.exp(-tl.abs(b_x))
    b_rounded = (1 + b_small) - 1
    b_log1p = tl.log(1 + b_small) * (b_small / tl.where(b_rounded == 0, 1, b_rounded))
    return tl.where(b_x > 0, b_x, 0) + tl.where(b_rounded == 0, b_small, b_log1p)


@triton.jit
def any_along(m_flags, AXIS: tl.constexpr):
    return tl.max(m_flags.to(tl.int32), AXIS) != 0


@triton.jit
def is_not_finite(b_x):
    return ~(tl.abs(b_x) < INF)
