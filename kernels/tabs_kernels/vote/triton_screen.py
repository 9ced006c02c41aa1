# mypy: ignore-errors
"""The screen: each token's label at w = μ, and whether a draw might change it."""

import triton
import triton.language as tl

from tabs_kernels.vote.triton_inputs import (
    INF,
    MEAN_CLASSES,
    add_product,
    any_along,
    feature_rows,
    is_not_finite,
    load_biases,
    load_features,
    load_parameters,
    softplus,
)

_TINY = tl.constexpr(2.0**-126)  # stands in for squares that underflowed
_RHOS_AT_ONCE = tl.constexpr(2048)


@triton.jit
def largest_sigmas(teacher):
    """Of the weights and of the biases. They bound a logit's variance without a second product."""
    sigma, bias_sigma = _largest_sigma(teacher.p_rho, teacher.classes.to(tl.int64) * teacher.hidden), 0.0
    if teacher.p_bias_rho is not None:
        bias_sigma = _largest_sigma(teacher.p_bias_rho, teacher.classes.to(tl.int64))
    return sigma, bias_sigma


@triton.jit
def screen(tokens, teacher, b_slot, m_voting, sigma, bias_sigma, width, CONFIG: tl.constexpr):
    """Each token's label, whether a mean is not finite, and whether its lead is too small to skip the draws. [BS]

    `sigma` and `bias_sigma` come from `largest_sigmas`, and `width` is the kernel's `screen_width`.
    """
    BS: tl.constexpr = CONFIG.BS
    BK: tl.constexpr = CONFIG.BK
    p_rows = feature_rows(tokens, b_slot, CONFIG)
    b_best, b_second = tl.full([BS], -INF, tl.float32), tl.full([BS], -INF, tl.float32)
    b_label, m_broken = tl.zeros([BS], tl.int32), tl.zeros([BS], tl.int1)
    b_squared_norm = tl.zeros([BS], tl.float32)
    for first in tl.range(0, teacher.classes, MEAN_CLASSES, disable_licm=True):
        b_class = first + tl.arange(0, MEAN_CLASSES)
        b_mean, b_squares = tl.zeros([BS, MEAN_CLASSES], tl.float32), tl.zeros([BS, BK], tl.float32)
        b_excess = tl.zeros_like(b_mean)
        for start in range(0, teacher.hidden, BK):
            b_unit = start + tl.arange(0, BK)
            b_h = load_features(tokens, p_rows, m_voting, b_unit, teacher.hidden)  # [BS, BK]
            b_mu = load_parameters(teacher.p_mu, teacher, b_class, b_unit, 0, CONFIG)  # [classes, BK]
            b_mean, b_excess = add_product(b_mean, b_excess, b_h, tl.trans(b_mu), CONFIG)
            b_squares += b_h * b_h
        b_mean += load_biases(teacher.p_bias_mu, teacher, b_class, 0)[None, :]
        b_squared_norm = tl.sum(b_squares, 1)

        m_real = (b_class < teacher.classes)[None, :]
        m_broken |= any_along(is_not_finite(b_mean) & m_real, 1)
        b_mean = tl.where(m_real & (b_mean == b_mean), b_mean, -INF)
        b_top, b_top_class = tl.max(b_mean, 1, return_indices=True)
        b_runner_up = tl.max(tl.where(b_class[None, :] == first + b_top_class[:, None], -INF, b_mean), 1)
        b_second = tl.maximum(tl.maximum(b_second, b_runner_up), tl.minimum(b_best, b_top))
        b_label = tl.where(b_top > b_best, first + b_top_class, b_label)
        b_best = tl.maximum(b_best, b_top)

    b_squared_norm += teacher.hidden * tl.full([], _TINY, tl.float32)
    b_variance = b_squared_norm * sigma * sigma + bias_sigma * bias_sigma + _TINY
    m_settled = b_best - b_second > width * tl.sqrt(2 * b_variance)
    return b_label, m_broken, m_voting & ~m_broken & ~m_settled


@triton.jit
def _largest_sigma(p_rho, count):
    b_largest = tl.full([_RHOS_AT_ONCE], -INF, tl.float32)
    for start in range(0, count, _RHOS_AT_ONCE):
        b_at = start + tl.arange(0, _RHOS_AT_ONCE).to(tl.int64)
        b_rho = tl.load(p_rho + b_at, b_at < count, other=-INF)
        b_largest = tl.maximum(b_largest, tl.where(b_rho == b_rho, b_rho, INF))  # a maximum would skip a NaN
    return softplus(tl.max(b_largest))
