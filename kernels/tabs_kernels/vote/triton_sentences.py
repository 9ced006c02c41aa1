# mypy: ignore-errors
"""Which sentences a program owns, and which of them a slot lies in."""

from typing import NamedTuple

import triton
import triton.language as tl

_PROBES = tl.constexpr(256)  # two rounds of loads search 65,000 sentences


class Sentences(NamedTuple):
    """Sentences `first` up to `last`, of an input with `slots` slots in all."""

    p_ends: tl.tensor | None
    row_length: tl.tensor | None  # in place of the ends, if the sentences are padded
    slots: tl.tensor
    first: tl.tensor
    last: tl.tensor


@triton.jit
def own_run(everything):
    """The first and last of the sentences that start in this program's equal share of the slots."""
    program, programs = tl.program_id(0).to(tl.int64), tl.num_programs(0)
    share = tl.cdiv(everything.slots, programs)
    first, last = _first_from(everything, program * share), _first_from(everything, (program + 1) * share)
    return first, tl.where(program == programs - 1, everything.last, last)  # empty sentences may start at the very end


@triton.jit
def start_of(sentences, b_sentence):
    """Clamped, so that unchecked offsets cannot reach outside the tensors."""
    if sentences.p_ends is None:
        b_start = b_sentence * sentences.row_length
    else:
        b_start = tl.load(sentences.p_ends + tl.minimum(b_sentence, sentences.last) - 1, b_sentence > 0, other=0)
    return tl.minimum(tl.maximum(b_start, 0), sentences.slots)


@triton.jit
def sentence_of(run, b_slot):
    """A binary search for the last sentence that starts at or before each slot."""
    b_sentence, span = tl.zeros_like(b_slot) + run.first, run.last - run.first
    while span > 1:
        b_middle = b_sentence + span // 2
        b_sentence = tl.where(start_of(run, b_middle) <= b_slot, b_middle, b_sentence)
        span -= span // 2
    return b_sentence


@triton.jit
def _first_from(sentences, slot):
    """The first sentence that starts at or after a slot. A wide search, since nothing is read until it ends."""
    low, high = sentences.first, sentences.last
    while low < high:
        step = tl.cdiv(high - low, _PROBES)
        b_probe = low + (tl.arange(0, _PROBES) + 1) * step - 1
        low += step * tl.sum(((b_probe < high) & (start_of(sentences, b_probe) < slot)).to(tl.int32))
        high = tl.minimum(high, low + step - 1)
    return low
