# mypy: ignore-errors
"""The weight cache: a launch's drawn weights, which its programs make together and none has to wait for.

A block is BC classes by BN draws by BK units, with the bias as unit number `hidden`. Beside each block lies a stamp,
which is the launch's own number once the block is written. So the cache needs no clearing. Whoever still misses a
block after some looks draws it too. Both writers store the same bits, so no result depends on timing.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tabs_kernels.triton_noise import WEIGHT_STREAM, four_normals
from tabs_kernels.vote.triton_config import Tile
from tabs_kernels.vote.triton_inputs import INF, load_biases, load_parameters, softplus

_STAMPS_AT_ONCE = tl.constexpr(256)
_STAMPS_A_LINE = tl.constexpr(16)  # the weights start on a cache line of their own


class Bank(NamedTuple):
    p_stamps: tl.tensor  # [blocks], int64
    p_weights: tl.tensor  # [class blocks, unit blocks, BC * BN, BK], fp32
    blocks: tl.tensor
    stamp: tl.tensor


def cache_words(classes: int, hidden: int, tile: Tile) -> int:
    """How many int64 words `open_weight_cache` lays out."""
    blocks, line = -(-classes // tile.classes) * (hidden // tile.hidden + 1), _STAMPS_A_LINE.value
    return -(-blocks // line) * line + blocks * tile.classes * tile.draws * tile.hidden // 2


@triton.jit
def open_weight_cache(p_cache, stamp, teacher, CONFIG: tl.constexpr):
    blocks = tl.cdiv(teacher.classes, CONFIG.BC) * unit_blocks(teacher, CONFIG)
    p_weights = p_cache + tl.cdiv(blocks, _STAMPS_A_LINE) * _STAMPS_A_LINE
    return Bank(p_cache, p_weights.to(tl.pointer_type(tl.float32)), blocks, stamp.to(tl.int64))


@triton.jit
def draw_share(weight_cache, teacher, CONFIG: tl.constexpr):
    """Draws this program's blocks, except those that another has drawn in its place."""
    for block in tl.range(tl.program_id(0), weight_cache.blocks, tl.num_programs(0), num_stages=1, disable_licm=True):
        # An atomic gives all threads one answer. With loads they could differ, and part at the barrier.
        if tl.atomic_add(weight_cache.p_stamps + block, 0, sem="relaxed") != weight_cache.stamp:
            _deposit(weight_cache, teacher, block, CONFIG)


@triton.jit
def complete_weight_cache(weight_cache, teacher, CONFIG: tl.constexpr):
    """Returns once every block can be read. After so many looks in vain it draws what is missing."""
    first, looks = tl.full([], 0, tl.int32), tl.full([], CONFIG.LOOKS, tl.int32)
    while first < weight_cache.blocks:
        missing = _missing_block(weight_cache, first)
        if missing < 0:
            first += _STAMPS_AT_ONCE
        elif looks > 0:
            looks -= 1
        else:
            _deposit(weight_cache, teacher, missing, CONFIG)
    tl.debug_barrier()  # every thread's acquire comes before any thread's load


@triton.jit
def load_block(weight_cache, teacher, class_block, unit_block, CONFIG: tl.constexpr):
    """[BC * BN, BK], past L1, which may hold a line from before the block was written."""
    block = class_block * unit_blocks(teacher, CONFIG) + unit_block
    p_block = _row_pointers(weight_cache, block, tl.arange(0, CONFIG.BC * CONFIG.BN), CONFIG)
    return tl.load(p_block, real_rows(teacher, class_block, CONFIG)[:, None], other=0, cache_modifier=".cg")


@triton.jit
def draw_rows(teacher, class_block, unit_block, b_row, CONFIG: tl.constexpr):
    """Draws μ + softplus(ρ)·ε for the rows `b_row` of a block, each of which is one draw of one class. [rows, BK]"""
    BC: tl.constexpr = CONFIG.BC
    BN: tl.constexpr = CONFIG.BN
    BK: tl.constexpr = CONFIG.BK
    # In two dimensions throughout: from three, Triton picks a layout in which every warp draws the whole block.
    b_unit = unit_block * BK + tl.arange(0, BK)
    b_class, b_group = class_block * BC + b_row // BN, unit_block * (BK // 4) + tl.arange(0, BK // 4)
    b_0, b_1, b_2, b_3 = four_normals(
        teacher.seed, WEIGHT_STREAM, b_class[:, None], b_group[None, :], (b_row % BN)[:, None]
    )
    b_epsilon = tl.reshape(tl.join(tl.join(b_0, b_2), tl.join(b_1, b_3)), [b_row.shape[0], BK])

    m_bias = (b_unit == teacher.hidden)[None, :]
    b_mu = load_parameters(teacher.p_mu, teacher, b_class, b_unit, 0, CONFIG)
    b_mu = tl.where(m_bias, load_biases(teacher.p_bias_mu, teacher, b_class, 0)[:, None], b_mu)
    b_rho = load_parameters(teacher.p_rho, teacher, b_class, b_unit, -INF, CONFIG)
    b_rho = tl.where(m_bias, load_biases(teacher.p_bias_rho, teacher, b_class, -INF)[:, None], b_rho)
    return tl.fma(softplus(b_rho), b_epsilon, b_mu)


@triton.jit
def unit_blocks(teacher, CONFIG: tl.constexpr):
    return teacher.hidden // CONFIG.BK + 1


@triton.jit
def real_rows(teacher, class_block, CONFIG: tl.constexpr):
    """Which of a block's rows are not padding. [BC * BN]"""
    b_row = tl.arange(0, CONFIG.BC * CONFIG.BN)
    return (class_block * CONFIG.BC + b_row // CONFIG.BN < teacher.classes) & (b_row % CONFIG.BN < teacher.draws)


@triton.jit
def _deposit(weight_cache, teacher, block, CONFIG: tl.constexpr):
    across = unit_blocks(teacher, CONFIG)
    for first in tl.range(0, CONFIG.BC * CONFIG.BN, CONFIG.BD, disable_licm=True):
        b_row = first + tl.arange(0, CONFIG.BD)
        b_weights = draw_rows(teacher, block // across, block % across, b_row, CONFIG)
        tl.store(_row_pointers(weight_cache, block, b_row, CONFIG), b_weights)
    tl.debug_barrier()  # every thread's stores come before the one thread's release
    tl.atomic_xchg(weight_cache.p_stamps + block, weight_cache.stamp, sem="release")


@triton.jit
def _missing_block(weight_cache, first):
    """One of the next blocks that has no stamp, or -1. Programs search in different orders, to share the work."""
    b_place, order = tl.arange(0, _STAMPS_AT_ONCE), tl.program_id(0) % _STAMPS_AT_ONCE
    m_exists = first + b_place < weight_cache.blocks
    b_stamp = tl.atomic_add(weight_cache.p_stamps + first + b_place, 0, m_exists, sem="acquire")
    found = tl.max(tl.where(m_exists & (b_stamp != weight_cache.stamp), b_place ^ order, -1))
    return tl.where(found < 0, -1, first + (found ^ order))


@triton.jit
def _row_pointers(weight_cache, block, b_row, CONFIG: tl.constexpr):
    b_row += block * (CONFIG.BC * CONFIG.BN)
    return weight_cache.p_weights + (b_row[:, None] * CONFIG.BK + tl.arange(0, CONFIG.BK)[None, :])
