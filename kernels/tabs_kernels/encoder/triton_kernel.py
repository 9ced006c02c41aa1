# mypy: ignore-errors
"""Draws at most a given count of a gradient's rows, weighs them and gathers them, in one launch."""

import triton
import triton.language as tl

# Chances are whole numbers of this part of 1. So their sums are exact, and all programs agree on each row's slot.
ONE = tl.constexpr(2**24)
# The level is found by bisection, in halvings below and above the largest norm, to within 3%.
LOWEST, HIGHEST, BISECTIONS = tl.constexpr(-24.0), tl.constexpr(24.0), tl.constexpr(11)


@triton.jit
def _shares(norms, rows, end, largest):
    """The norms of the `rows` before `end`, as shares of the largest."""
    norm = tl.load(norms + rows, rows < end, other=0)
    return tl.where(norm > 0, tl.maximum((norm / largest).to(tl.float32), 1e-30), 0)


@triton.jit
def _chances(shares, per_level):
    return tl.ceil(tl.minimum(shares * per_level, 1) * ONE).to(tl.int64)


@triton.jit(
    do_not_specialize=["gradient", "norms", "weighted", "drawn", "needed", "rows", "width", "count", "chunk", "offset"]
)
def draw_kernel(
    gradient, norms, weighted, drawn, needed, rows, width, count, chunk, offset, variance, BLOCK: tl.constexpr
):  # fmt: skip
    """Every program finds the same level from all the norms, and then copies the drawn rows of its own chunk.

    Args:
        gradient: `[rows, width]`, contiguous.
        norms: `[rows]` in float64, of the gradient's rows.
        weighted: `[count, width]`, written: the drawn rows over their chances, and then zeros. All NaN if a norm is
            not finite.
        drawn: `[count]`, written: the number of the row in each slot, and 0 for a spare slot.
        needed: one float, written: the share of the rows that the bound on the variance asks for.
        rows: of the gradient.
        width: of the gradient.
        count: the slots. The level is the lowest at which the chances add up to no more.
        chunk: the rows to a program.
        offset: uniform in [0, ONE). It places all draws.
        variance: as in `RowDraw`.
        BLOCK: how many norms, or values of a row, are read at a time.
    """
    lanes = tl.arange(0, BLOCK)
    tops, sums = tl.full([BLOCK], 0, tl.float64), tl.full([BLOCK], 0, tl.float64)
    for first in range(0, rows, BLOCK):
        norm = tl.load(norms + first + lanes, first + lanes < rows, other=0)
        tops, sums = tl.maximum(tops, norm), sums + norm
    is_finite = tl.sum(sums) < float("inf")
    largest, end = tl.maximum(tl.max(tops), 1e-300), tl.where(is_finite, rows, 0)

    # `fits` is a level that the slots allow, and `bounded` one that the bound allows.
    fits, bounded, step = tl.full([], HIGHEST, tl.float32), tl.full([], LOWEST, tl.float32), HIGHEST - LOWEST
    kept = tl.full([], rows, tl.float32)
    for _ in range(BISECTIONS):
        step = step / 2
        per_level, level = tl.exp2(step - fits), tl.exp2(bounded + step)
        chances = tl.full([BLOCK], 0, tl.int64)
        added, shortfall = tl.full([BLOCK], 0, tl.float32), tl.full([BLOCK], 0, tl.float32)
        squares, nonzero = tl.full([BLOCK], 0, tl.float32), tl.full([BLOCK], 0, tl.float32)
        for first in range(0, end, BLOCK):
            shares = _shares(norms, first + lanes, end, largest)
            chances += _chances(shares, per_level)
            below = tl.where(shares > 0, tl.maximum(level - shares, 0), 0)
            added, shortfall = added + below * shares, shortfall + below
            squares, nonzero = squares + shares * shares, nonzero + (shares > 0).to(tl.float32)
        fits = tl.where(tl.sum(chances) <= count.to(tl.int64) * ONE, fits - step, fits)
        spared, offered = tl.sum(shortfall) / level, tl.sum(nonzero)
        is_bounded = tl.sum(added) * offered <= variance * tl.sum(squares) * spared
        bounded = tl.where(is_bounded, bounded + step, bounded)
        kept = tl.where(is_bounded & is_finite, offered - spared, kept)

    own = tl.program_id(0) * chunk
    per_level, before = tl.exp2(-fits), tl.full([BLOCK], 0, tl.int64)
    for first in range(0, tl.minimum(own, end), BLOCK):
        before += _chances(_shares(norms, first + lanes, tl.minimum(own, end), largest), per_level)
    reached = tl.sum(before) + offset
    for row in range(own, tl.minimum(own + chunk, end)):
        chance, slot = _chances(_shares(norms, row, end, largest), per_level), reached // ONE
        reached += chance
        if reached // ONE > slot:
            tl.store(drawn + slot, row)
            source = gradient + row * width.to(tl.int64)
            for first in range(0, width, BLOCK):
                values = tl.load(source + first + lanes, first + lanes < width).to(tl.float32)
                tl.store(
                    weighted + slot * width + first + lanes,
                    values * (ONE / chance.to(tl.float32)),
                    first + lanes < width,
                )

    if own + chunk >= rows:  # the last program knows how many slots were filled
        tl.store(needed, kept / rows)
        spare = tl.where(is_finite, 0.0, float("nan")) + tl.full([BLOCK], 0, tl.float32)
        for slot in range(reached // ONE, count.to(tl.int64)):
            tl.store(drawn + slot, 0)
            for first in range(0, width, BLOCK):
                tl.store(weighted + slot * width + first + lanes, spare, first + lanes < width)
