# mypy: ignore-errors
"""What one tile of BT tokens goes through: the screen, then the draws.

`tile` is (a pointer to each token's features, which tokens vote, the stride between hidden units, is_bfloat16).
`teacher` is (mu, rho, bias_mu, bias_rho, has_bias_mu, has_bias_rho, classes, hidden).
A block is BC classes by BN draws: the columns of one matrix product.
"""

import triton
import triton.language as tl

from tabs_kernels.triton_noise import LOGIT_STREAM, WEIGHT_STREAM, four_normals

INF = tl.constexpr(float("inf"))
TINY = tl.constexpr(2.0**-126)  # stands in for squares that underflowed
MEAN_CLASSES = tl.constexpr(16)  # the narrowest product that matrix units take


@triton.jit
def _softplus(x):
    small = tl.exp(-tl.abs(x))
    rounded = (1 + small) - 1
    log1p = tl.where(rounded == 0, small, tl.log(1 + small) * (small / tl.where(rounded == 0, 1, rounded)))
    return tl.where(x > 0, x, 0) + log1p


@triton.jit
def _any(flags, axis: tl.constexpr):
    return tl.max(flags.to(tl.int32), axis) != 0


@triton.jit
def _is_not_finite(x):
    return ~(tl.abs(x) < INF)


@triton.jit
def _features(tile, unit, hidden):  # [BT, BK]
    rows, voting, stride, is_bfloat16 = tile
    present = voting[:, None] & (unit < hidden)[None, :]
    h = tl.load(rows[:, None] + unit[None, :].to(tl.int64) * stride, present, other=0)
    if h.dtype == tl.int16:  # either half type, as bits: one binary serves both, also on cards without bf16
        from_bfloat16 = (h.to(tl.int32) << 16).to(tl.float32, bitcast=True)
        h = tl.where(is_bfloat16 + unit[None, :] * 0 != 0, from_bfloat16, h.to(tl.float16, bitcast=True).to(tl.float32))
    return h


@triton.jit
def _parameters(teacher, class_, unit):  # the indices broadcast against each other
    mu, rho, _, _, _, _, classes, hidden = teacher
    at, present = class_.to(tl.int64) * hidden + unit, (class_ < classes) & (unit < hidden)
    return tl.load(mu + at, present, other=0), tl.load(rho + at, present, other=-INF)


@triton.jit
def _bias_parameters(teacher, class_):
    _, _, bias_mu, bias_rho, has_mu, has_rho, classes, _ = teacher
    mu = tl.load(bias_mu + class_, class_ < classes * has_mu, other=0)
    return mu, tl.load(bias_rho + class_, class_ < classes * has_rho, other=-INF)


@triton.jit
def _largest(rho):
    return tl.max(tl.where(rho == rho, rho, INF))  # tl.max would skip a NaN


@triton.jit
def screen(tile, teacher, width, BT: tl.constexpr, BK: tl.constexpr, PRECISION: tl.constexpr):
    """Each token's label at w = μ, whether a mean is not finite, and whether a draw might change the label."""
    classes, hidden = teacher[6], teacher[7]
    best, second = tl.full([BT], -INF, tl.float32), tl.full([BT], -INF, tl.float32)
    label, broken = tl.zeros([BT], tl.int32), tl.zeros([BT], tl.int1)
    squared_norm = tl.zeros([BT], tl.float32)
    largest_rho, largest_bias_rho = tl.full([], -INF, tl.float32), tl.full([], -INF, tl.float32)
    for first in tl.range(0, classes, MEAN_CLASSES, disable_licm=True):
        class_ = first + tl.arange(0, MEAN_CLASSES)
        mean = tl.zeros([BT, MEAN_CLASSES], tl.float32)
        squares, rhos = tl.zeros([BT, BK], tl.float32), tl.full([BK, MEAN_CLASSES], -INF, tl.float32)
        for start in range(0, hidden, BK):
            unit = start + tl.arange(0, BK)
            h = _features(tile, unit, hidden)
            mu, rho = _parameters(teacher, class_[None, :], unit[:, None])
            mean = tl.dot(h, mu, mean, input_precision=PRECISION)
            squares += h * h
            rhos = tl.maximum(rhos, tl.where(rho == rho, rho, INF))
        bias_mu, bias_rho = _bias_parameters(teacher, class_)
        squared_norm = tl.sum(squares, 1)
        largest_rho = tl.maximum(largest_rho, tl.max(rhos))
        largest_bias_rho = tl.maximum(largest_bias_rho, _largest(bias_rho))

        mean += bias_mu[None, :]
        broken |= _any(_is_not_finite(mean) & (class_ < classes)[None, :], 1)
        mean = tl.where((class_ < classes)[None, :] & (mean == mean), mean, -INF)
        top, top_class = tl.max(mean, 1, return_indices=True)
        runner_up = tl.max(tl.where(class_[None, :] == first + top_class[:, None], -INF, mean), 1)
        second = tl.maximum(tl.maximum(second, runner_up), tl.minimum(best, top))
        label = tl.where(top > best, first + top_class, label)
        best = tl.maximum(best, top)

    sigma, bias_sigma = _softplus(largest_rho), _softplus(largest_bias_rho)
    variance = (squared_norm + hidden * tl.full([], TINY, tl.float32)) * sigma * sigma + bias_sigma * bias_sigma + TINY
    return label, broken, ~(best - second > width * tl.sqrt(2 * variance))


@triton.jit
def _weight_block(teacher, seed, first_class, start, BC: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """μ + softplus(ρ)·ε as [BC * BN, BK]. The bias is unit number `hidden`."""
    # In two dimensions throughout: from three, Triton picks a layout in which every warp draws the whole block.
    column, unit = tl.arange(0, BC * BN)[:, None], start + tl.arange(0, BK)[None, :]
    class_ = first_class + column // BN
    a, b, c, d = four_normals(seed, WEIGHT_STREAM, class_, start // 4 + tl.arange(0, BK // 4)[None, :], column % BN)
    epsilon = tl.reshape(tl.join(tl.join(a, c), tl.join(b, d)), [BC * BN, BK])
    mu, rho = _parameters(teacher, class_, unit)
    bias_mu, bias_rho = _bias_parameters(teacher, class_)
    is_bias = unit == teacher[7]
    return tl.where(is_bias, bias_mu, mu) + _softplus(tl.where(is_bias, bias_rho, rho)) * epsilon


@triton.jit
def _bank_block(bank, hidden, first_class, start, BC: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Where a block lies in the bank, which is [class blocks, hidden blocks, BC * BN, BK]."""
    block = tl.cast(first_class // BC, tl.int64) * tl.cdiv(hidden + 1, BK) + start // BK
    return bank + block * (BC * BN * BK) + tl.arange(0, BC * BN)[:, None] * BK + tl.arange(0, BK)[None, :]


@triton.jit
def write_bank_block(bank, teacher, seed, block, BC: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    hidden = teacher[7]
    first_class, start = block // tl.cdiv(hidden + 1, BK) * BC, block % tl.cdiv(hidden + 1, BK) * BK
    weights = _weight_block(teacher, seed, first_class, start, BC, BN, BK)
    tl.store(_bank_block(bank, hidden, first_class, start, BC, BN, BK), weights)


@triton.jit
def draw_weights(
    tile, teacher, seed, draws, bank, FROM_BANK: tl.constexpr,
    BT: tl.constexpr, BC: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Each token's tag under each draw [BT, BN], and whether one of its logits is not finite [BT]."""
    classes, hidden = teacher[6], teacher[7]
    best, tags, broken = tl.full([BT, BN], -INF, tl.float32), tl.zeros([BT, BN], tl.int32), tl.zeros([BT], tl.int1)
    column = tl.arange(0, BC * BN)
    for first in tl.range(0, classes, BC, disable_licm=True):
        logits = tl.zeros([BT, BC * BN], tl.float32)
        for start in range(0, hidden + 1, BK):
            if FROM_BANK:
                weights = tl.load(_bank_block(bank, hidden, first, start, BC, BN, BK))
            else:
                weights = _weight_block(teacher, seed, first, start, BC, BN, BK)
            unit = start + tl.arange(0, BK)
            h = tl.where(unit[None, :] == hidden, 1, _features(tile, unit, hidden))
            logits = tl.dot(h, tl.trans(weights), logits, input_precision=PRECISION)
        real = ((first + column // BN < classes) & (column % BN < draws))[None, :]
        broken |= _any(_is_not_finite(logits) & real, 1)
        top, top_class = tl.max(
            tl.reshape(tl.where(real & (logits == logits), logits, -INF), [BT, BC, BN]), 1, return_indices=True
        )
        tags = tl.where(top > best, first + top_class, tags)
        best = tl.maximum(best, top)
    return tags, broken


@triton.jit
def draw_logits(
    tile, teacher, seed, voter, BT: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, PRECISION: tl.constexpr
):
    """As draw_weights, from each logit's own mean and variance. `voter` numbers the tokens among those that vote."""
    classes, hidden = teacher[6], teacher[7]
    best, tags, broken = tl.full([BT, BN], -INF, tl.float32), tl.zeros([BT, BN], tl.int32), tl.zeros([BT], tl.int1)
    draw = tl.arange(0, BN)[None, :]
    for first in tl.range(0, classes, MEAN_CLASSES, disable_licm=True):
        class_ = first + tl.arange(0, MEAN_CLASSES)
        mean, variance = tl.zeros([BT, MEAN_CLASSES], tl.float32), tl.zeros([BT, MEAN_CLASSES], tl.float32)
        for start in range(0, hidden, BK):
            unit = start + tl.arange(0, BK)
            h = _features(tile, unit, hidden)
            mu, rho = _parameters(teacher, class_[None, :], unit[:, None])
            sigma = _softplus(rho)
            mean = tl.dot(h, mu, mean, input_precision=PRECISION)
            variance = tl.dot(h * h, sigma * sigma, variance, input_precision=PRECISION)
        bias_mu, bias_rho = _bias_parameters(teacher, class_)
        bias_sigma = _softplus(bias_rho)
        mean += bias_mu[None, :]
        spread = tl.sqrt(variance + (bias_sigma * bias_sigma)[None, :])
        broken |= _any(_is_not_finite(spread) & (class_ < classes)[None, :], 1)

        for four in range(first, tl.minimum(first + MEAN_CLASSES, classes), 4):
            epsilon = four_normals(seed, LOGIT_STREAM, voter[:, None], draw * 0 + four // 4, draw)
            for i in tl.static_range(4):
                this = (class_ == four + i)[None, :]
                logits = (
                    tl.sum(tl.where(this, mean, 0), 1)[:, None]
                    + tl.sum(tl.where(this, spread, 0), 1)[:, None] * epsilon[i]
                )
                wins = (logits > best) & (draw * 0 + four + i < classes)
                tags = tl.where(wins, four + i, tags)
                best = tl.where(wins, logits, best)
    return tags, broken
