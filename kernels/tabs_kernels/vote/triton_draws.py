# mypy: ignore-errors
"""The n draws of a tile of unsure tokens.

Both ways give each token's tag under each draw, [BN, BT], and whether one of its logits is not finite, [BT].
"""

import triton
import triton.language as tl

from tabs_kernels.triton_noise import LOGIT_STREAM, four_normals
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
from tabs_kernels.vote.triton_weight_cache import draw_rows, load_block, real_rows, unit_blocks


@triton.jit
def tags_by_weights(tokens, teacher, weight_cache, b_slot, m_queued, CONFIG: tl.constexpr):
    """The n products. The weights are the rows, so that a tile of few tokens still fills the matrix units."""
    BC: tl.constexpr = CONFIG.BC
    BN: tl.constexpr = CONFIG.BN
    BT: tl.constexpr = CONFIG.BT
    p_rows = feature_rows(tokens, b_slot, CONFIG)
    b_best, b_tags = tl.full([BN, BT], -INF, tl.float32), tl.zeros([BN, BT], tl.int32)
    m_broken = tl.zeros([BT], tl.int1)
    for class_block in tl.range(0, tl.cdiv(teacher.classes, BC), disable_licm=True):
        b_logits = tl.zeros([BC * BN, BT], tl.float32)
        b_excess = tl.zeros_like(b_logits)
        for unit_block in range(0, unit_blocks(teacher, CONFIG)):
            if weight_cache is None:
                b_weights = draw_rows(teacher, class_block, unit_block, tl.arange(0, BC * BN), CONFIG)
            else:
                b_weights = load_block(weight_cache, teacher, class_block, unit_block, CONFIG)
            b_unit = unit_block * CONFIG.BK + tl.arange(0, CONFIG.BK)
            b_h = load_features(tokens, p_rows, m_queued, b_unit, teacher.hidden)  # [BT, BK]
            b_h = tl.where((b_unit == teacher.hidden)[None, :], 1, b_h)
            b_logits, b_excess = add_product(b_logits, b_excess, b_weights, tl.trans(b_h), CONFIG)

        m_real = real_rows(teacher, class_block, CONFIG)[:, None]
        m_broken |= any_along(is_not_finite(b_logits) & m_real, 0)
        b_logits = tl.where(m_real & (b_logits == b_logits), b_logits, -INF)
        b_top, b_top_class = tl.max(tl.reshape(b_logits, [BC, BN, BT]), 0, return_indices=True)
        b_tags = tl.where(b_top > b_best, class_block * BC + b_top_class, b_tags)
        b_best = tl.maximum(b_best, b_top)
    return b_tags, m_broken


@triton.jit
def tags_by_logits(tokens, teacher, b_slot, m_queued, b_voter, sigma, CONFIG: tl.constexpr):
    """Draws each logit from its own mean and variance. `b_voter` numbers the tokens among those that vote.

    `sigma` is the weights' largest.
    """
    BN: tl.constexpr = CONFIG.BN
    BT: tl.constexpr = CONFIG.BT
    p_rows = feature_rows(tokens, b_slot, CONFIG)
    b_best, b_tags = tl.full([BN, BT], -INF, tl.float32), tl.zeros([BN, BT], tl.int32)
    b_draw = tl.arange(0, BN)[:, None]
    powers = (
        _power_for_squaring(_largest_features(tokens, teacher, p_rows, m_queued, CONFIG)),
        _power_for_squaring(sigma),
    )
    m_not_finite = tl.zeros([BN, BT], tl.int1)
    for first in tl.range(0, teacher.classes, MEAN_CLASSES, disable_licm=True):
        b_class = first + tl.arange(0, MEAN_CLASSES)
        b_mean, b_spread = _moments(tokens, teacher, p_rows, m_queued, b_class, powers[0], powers[1], CONFIG)
        for four in range(first, tl.minimum(first + MEAN_CLASSES, teacher.classes), 4):
            epsilons = four_normals(teacher.seed, LOGIT_STREAM, b_voter[None, :], b_draw * 0 + four // 4, b_draw)
            for i in tl.static_range(4):
                m_this = (b_class == four + i)[None, :]
                b_logits = (
                    tl.sum(tl.where(m_this, b_mean, 0), 1)[None, :]
                    + tl.sum(tl.where(m_this, b_spread, 0), 1)[None, :] * epsilons[i]
                )
                m_real = (b_draw < teacher.draws) & (four + i < teacher.classes)
                m_not_finite |= is_not_finite(b_logits) & m_real
                m_wins = (b_logits > b_best) & m_real
                b_tags, b_best = tl.where(m_wins, four + i, b_tags), tl.where(m_wins, b_logits, b_best)
    return b_tags, any_along(m_not_finite, 0)


@triton.jit
def _moments(tokens, teacher, p_rows, m_queued, b_class, b_row_power, sigma_power, CONFIG: tl.constexpr):
    """The logits' means and standard deviations. [BT, MEAN_CLASSES]

    Features and σ are squared only after scaling by the given powers of two, since their own squares may not fit.
    """
    b_mean = tl.zeros([CONFIG.BT, MEAN_CLASSES], tl.float32)
    b_variance, b_mean_excess, b_variance_excess = tl.zeros_like(b_mean), tl.zeros_like(b_mean), tl.zeros_like(b_mean)
    for start in range(0, teacher.hidden, CONFIG.BK):
        b_unit = start + tl.arange(0, CONFIG.BK)
        b_h = load_features(tokens, p_rows, m_queued, b_unit, teacher.hidden)  # [BT, BK]
        b_mu = load_parameters(teacher.p_mu, teacher, b_class, b_unit, 0, CONFIG)  # [classes, BK]
        b_mean, b_mean_excess = add_product(b_mean, b_mean_excess, b_h, tl.trans(b_mu), CONFIG)
        b_h *= _two_to(b_row_power)[:, None]
        b_sigma = softplus(load_parameters(teacher.p_rho, teacher, b_class, b_unit, -INF, CONFIG)) * _two_to(
            sigma_power
        )
        b_variance, b_variance_excess = add_product(
            b_variance, b_variance_excess, b_h * b_h, tl.trans(b_sigma * b_sigma), CONFIG
        )
    b_power = -(b_row_power + sigma_power)[:, None]  # perhaps more than one float32 holds
    b_spread = tl.sqrt(b_variance) * _two_to(b_power >> 1) * _two_to(b_power - (b_power >> 1))
    b_bias_sigma = softplus(load_biases(teacher.p_bias_rho, teacher, b_class, -INF))[None, :]
    b_power = _power_for_squaring(tl.maximum(b_spread, b_bias_sigma))
    b_spread, b_bias_sigma = b_spread * _two_to(b_power), b_bias_sigma * _two_to(b_power)
    b_spread = tl.sqrt(b_spread * b_spread + b_bias_sigma * b_bias_sigma) * _two_to(-b_power)
    return b_mean + load_biases(teacher.p_bias_mu, teacher, b_class, 0)[None, :], b_spread


@triton.jit
def _largest_features(tokens, teacher, p_rows, m_queued, CONFIG: tl.constexpr):
    """The largest magnitude among each token's features. [BT]"""
    b_largest = tl.zeros([CONFIG.BT, CONFIG.BK], tl.float32)
    for start in range(0, teacher.hidden, CONFIG.BK):
        b_h = load_features(tokens, p_rows, m_queued, start + tl.arange(0, CONFIG.BK), teacher.hidden)
        b_largest = tl.maximum(b_largest, tl.abs(b_h))
    return tl.max(b_largest, 1)


@triton.jit
def _power_for_squaring(b_largest):
    """The power of two that brings a value to about 2²⁴, which leaves room above and much more below."""
    return tl.minimum(127 + 24 - ((b_largest.to(tl.int32, bitcast=True) >> 23) & 255), 126)


@triton.jit
def _two_to(b_power):
    return ((b_power + 127) << 23).to(tl.float32, bitcast=True)
