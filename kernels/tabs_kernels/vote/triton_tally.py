# mypy: ignore-errors
"""Writes the results. Everything starts as settled, and each later finding overwrites that.

One program writes all of a sentence's results, so a barrier between two phases is enough to order their stores.
`votes` is a `Votes` of pointers.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tabs_kernels.vote import problem
from tabs_kernels.vote.triton_inputs import any_along
from tabs_kernels.vote.triton_sentences import sentence_of

_NO_LABEL, _MAX_CLASSES = tl.constexpr(problem.NO_LABEL), tl.constexpr(problem.MAX_CLASSES)
_SENTENCES_AT_ONCE = tl.constexpr(256)
_HASHES_AT_ONCE = tl.constexpr(16)


class Sequences(NamedTuple):
    """The tag sequences of the last sentence that the draws split on. It may go on in the next tile."""

    sentence: tl.tensor
    b_hash: tl.tensor  # [BN]


@triton.jit
def settle_sentences(votes, run):
    for first in range(run.first, run.last, _SENTENCES_AT_ONCE):
        b_sentence = first + tl.arange(0, _SENTENCES_AT_ONCE).to(tl.int64)
        m_own = b_sentence < run.last
        tl.store(votes.frequency + b_sentence, 1.0, m_own)
        tl.store(votes.disagrees + b_sentence, False, m_own)
        tl.store(votes.selected + b_sentence, False, m_own)
    tl.debug_barrier()


@triton.jit
def record_labels(votes, tokens, run, b_slot, m_inside, m_voting, b_label, m_broken):
    """Writes the screen's labels, [BS]. `m_inside` marks the run's slots, and `m_broken` non-finite logits."""
    b_label, m_differs = tl.where(m_broken, 0, b_label), m_broken
    if tokens.p_student is not None:
        m_differs |= tl.load(tokens.p_student + b_slot, m_voting, other=0) != b_label
    m_differs &= m_voting
    tl.store(votes.labels + b_slot, tl.where(m_voting, b_label, _NO_LABEL).to(tl.int64), m_inside)
    tl.store(votes.token_frequency + b_slot, 1.0, m_inside)
    tl.store(votes.token_disagrees + b_slot, m_differs, m_inside)
    if any_along(m_differs, 0):
        _flag_sentences(votes, sentence_of(run, b_slot), m_differs)


@triton.jit
def record_draws(votes, run, sequences, b_slot, m_queued, b_tags, m_broken, draws, sure_count):
    """Writes what the draws found, and returns the new `sequences`. The slots are in order.

    `b_tags`, [BN, BT], holds each token's tag under each draw. `m_broken` marks tokens with a non-finite logit.
    """
    tl.debug_barrier()
    b_sentence = sentence_of(run, b_slot)
    m_broken &= m_queued
    tl.store(votes.labels + b_slot, 0, m_broken)
    tl.store(votes.token_disagrees + b_slot, True, m_broken)
    _flag_sentences(votes, b_sentence, m_broken)

    b_tags = tl.where((m_queued & ~m_broken)[None, :], b_tags, 0)
    b_count = _commonest_tag_count(b_tags, draws)
    m_split = b_count < draws
    tl.store(votes.token_frequency + b_slot, _share(b_count, draws), m_split)

    # A token that all draws agree on cannot tell their sequences apart, so most sentences need no turn here.
    b_key = _mix(b_slot + 1)  # a sequence's hash is the sum of its tags, each times its token's key
    last_sentence, b_hash = sequences.sentence, sequences.b_hash
    while any_along(m_split, 0):
        sentence = tl.min(tl.where(m_split, b_sentence, run.last))
        m_member = m_split & (b_sentence == sentence)
        b_hash = tl.where(sentence == last_sentence, b_hash, 0)
        b_hash += tl.sum(tl.where(m_member, b_key, 0)[None, :] * b_tags, 1)
        count = _commonest_hash_count(b_hash, draws)  # it can only fall as the sentence goes on
        tl.store(votes.frequency + sentence, _share(count, draws))
        tl.store(votes.selected + sentence, True, count < sure_count)
        last_sentence, m_split = sentence, m_split & ~m_member
    return Sequences(last_sentence, b_hash)


@triton.jit
def _flag_sentences(votes, b_sentence, m_differs):
    tl.store(votes.disagrees + b_sentence, True, m_differs)
    tl.store(votes.selected + b_sentence, True, m_differs)


@triton.jit
def _commonest_tag_count(b_tags, draws):
    """[BT]. One turn for each distinct tag: rarely more than three."""
    b_left = tl.where(tl.arange(0, b_tags.shape[0])[:, None] < draws, b_tags, _MAX_CLASSES)
    b_most = tl.zeros([b_tags.shape[1]], tl.int32)
    b_remaining = b_most + draws
    while any_along(b_remaining > b_most, 0):
        m_same = b_left == tl.min(b_left, 0)[None, :]
        b_count = tl.minimum(_count_draws(m_same), b_remaining)
        b_left = tl.where(m_same, _MAX_CLASSES, b_left)
        b_remaining, b_most = b_remaining - b_count, tl.maximum(b_most, b_count)
    return b_most


@triton.jit
def _commonest_hash_count(b_hash, draws):
    """Compares all pairs, since every draw may have a sequence of its own."""
    b_draw, most = tl.arange(0, b_hash.shape[0])[:, None], tl.full([], 0, tl.int32)
    for first in range(0, draws, _HASHES_AT_ONCE):
        b_picked = first + tl.arange(0, _HASHES_AT_ONCE)[None, :]
        b_candidate = tl.sum(tl.where(b_draw == b_picked, b_hash[:, None], 0), 0)  # [_HASHES_AT_ONCE]
        m_same = (b_hash[:, None] == b_candidate[None, :]) & (b_draw < draws)
        most = tl.maximum(most, tl.max(_count_draws(m_same)))
    return most


@triton.jit
def _count_draws(m_flags):
    return tl.sum(tl.where(m_flags, 1.0, 0.0), 0).to(tl.int32)  # Triton 3.9 sums bits by way of the stack


@triton.jit
def _mix(b_key):
    """SplitMix64's finaliser."""
    b_key = b_key.to(tl.uint64)
    b_key = (b_key ^ (b_key >> 30)) * 0xBF58476D1CE4E5B9
    b_key = (b_key ^ (b_key >> 27)) * 0x94D049BB133111EB
    return (b_key ^ (b_key >> 31)).to(tl.int64)


@triton.jit
def _share(b_count, draws):
    return tl.div_rn(b_count.to(tl.float32), (b_count * 0 + draws).to(tl.float32))  # "/" is approximate on a GPU
