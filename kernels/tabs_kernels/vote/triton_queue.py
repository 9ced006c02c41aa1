# mypy: ignore-errors
"""The unsure tokens that wait for their draws, in order. The queue is one tile, held in registers."""

from typing import NamedTuple

import triton
import triton.language as tl

_MASK_AT_ONCE = tl.constexpr(2048)


class Queue(NamedTuple):
    b_slot: tl.tensor  # [BT]
    b_voter: tl.tensor  # [BT], a token's index among those that vote. Only sampled logits read it


@triton.jit
def empty_queue(CONFIG: tl.constexpr):
    return Queue(tl.zeros([CONFIG.BT], tl.int64), tl.zeros([CONFIG.BT], tl.int64))


@triton.jit
def enqueue(queue, b_place, first_slot, first_voter, m_voting):
    """Puts each token of a screened tile at its `b_place`, [BS], if the queue has such a place.

    `first_slot` is the tile's first slot, and `first_voter` the number of voting tokens before it.
    """
    m_arrives = b_place[:, None] == tl.arange(0, queue.b_slot.shape[0])[None, :]  # [BS, BT]
    b_slot = tl.max(tl.where(m_arrives, tl.arange(0, b_place.shape[0])[:, None], -1), 0)
    b_voter = tl.max(tl.where(m_arrives, tl.cumsum(m_voting.to(tl.int32), 0)[:, None] - 1, -1), 0)
    return Queue(
        tl.where(b_slot < 0, queue.b_slot, first_slot + b_slot.to(tl.int64)),
        tl.where(b_voter < 0, queue.b_voter, first_voter + b_voter),
    )


@triton.jit
def voters_before(tokens, slot):
    if tokens.p_mask is None:
        voters = slot
    else:
        b_count = tl.zeros([_MASK_AT_ONCE], tl.int32)
        for start in range(0, slot, _MASK_AT_ONCE):
            b_slot = start + tl.arange(0, _MASK_AT_ONCE).to(tl.int64)
            b_count += (tl.load(tokens.p_mask + b_slot, b_slot < slot, other=0) != 0).to(tl.int32)
        voters = tl.sum(b_count.to(tl.int64))
    return voters
