# mypy: ignore-errors
"""The fused vote. A program owns a run of whole sentences and walks it in tiles that ignore their boundaries.

So no two programs write to one sentence, nothing needs zeroing beforehand, and there is no scratch to grow.
"""

import triton
import triton.language as tl

from tabs_kernels.triton_device import INTERPRETED
from tabs_kernels.vote.triton_tile import draw_logits, draw_weights, screen, write_bank_block

TICKETS, BLOCKS_WRITTEN, PROGRAMS_ENDED = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)  # the counters
LARGEST_INT64 = tl.constexpr(2**63 - 1)
# Triton 3.6's interpreter takes every tl.condition for true, and would loop for ever.
_condition = (lambda holds, **_: holds) if INTERPRETED else tl.condition

# What changes from batch to batch, or costs nothing to leave open, must not cause a recompilation.
_UNSPECIALISED = [
    "sentences", "slots", "row_length", "per_program", "bank_blocks", "classes", "draws", "sure_count", "seed",
    "has_bias_mu", "has_bias_rho", "has_student", "has_mask", "is_packed", "is_bfloat16",
]  # fmt: skip


@triton.jit(
    do_not_specialize=_UNSPECIALISED, do_not_specialize_on_alignment=["ends", "student", "mask", "bias_mu", "bias_rho"]
)
def vote_kernel(
    features, mu, rho, bias_mu, bias_rho, student, ends, mask,
    labels, token_frequency, token_disagrees, frequency, disagrees, selected,
    bank, counters,
    sentence_stride, token_stride, hidden_stride, hidden,
    sentences: tl.int64, slots: tl.int64, row_length: tl.int64, per_program: tl.int64, seed: tl.int64,
    bank_blocks, classes, draws, sure_count, screen_width,
    has_bias_mu, has_bias_rho, has_student, has_mask, is_packed, is_bfloat16,
    DESIGN: tl.constexpr, BT: tl.constexpr, BC: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
    PRECISION: tl.constexpr,
):  # fmt: skip
    teacher = (mu, rho, bias_mu, bias_rho, has_bias_mu, has_bias_rho, classes, hidden)
    program = tl.program_id(0)
    if DESIGN == "bank":
        # Tickets go out in the order that programs start, so whoever waits for the bank waits for running programs.
        ticket = tl.atomic_add(counters + TICKETS, 1)
        program = ticket - bank_blocks
        if program < 0:
            write_bank_block(bank, teacher, seed, ticket, BC, BN, BK)
            tl.debug_barrier()  # every thread's stores come before the one thread's release
            tl.atomic_add(counters + BLOCKS_WRITTEN, 1, sem="release")

    sentence = tl.maximum(program, 0).to(tl.int64) * per_program
    last = tl.where(program < 0, sentence, tl.minimum(sentence + per_program, sentences))
    start = _boundary(sentence, ends, is_packed, row_length, slots)
    stop = _boundary(last, ends, is_packed, row_length, slots)
    voters = start
    if DESIGN == "logits" and has_mask != 0:
        voters = _count(mask, start)

    is_draw = tl.arange(0, BN) < draws
    sequence_hash, any_disagrees = tl.zeros([BN], tl.int64), tl.full([], 0, tl.int32)  # of the open sentence
    # Hoisting index arithmetic out of the outer loops would hold it all in registers at once.
    while _condition(sentence < last, disable_licm=True):
        slot = start + tl.arange(0, BT)
        inside = slot < stop
        voting = inside & (tl.load(mask + slot, slot < stop * has_mask, other=1) != 0)
        row = slot // row_length
        rows = features + row * sentence_stride + (slot - row * row_length) * token_stride
        tile = (rows, voting, hidden_stride, is_bfloat16)

        label, broken, unsure = screen(tile, teacher, screen_width, BT, BK, PRECISION)
        token_count, token_hash = tl.zeros([BT], tl.int32) + draws, tl.zeros([BT, BN], tl.int64)
        needs_draws = tl.max((unsure & voting & ~broken).to(tl.int32)) != 0
        if needs_draws:
            if DESIGN == "logits":
                voter = voters + tl.cumsum(voting.to(tl.int32), 0) - 1
                tags, broken_draw = draw_logits(tile, teacher, seed, voter, BT, BN, BK, PRECISION)
            else:
                if DESIGN == "bank":
                    while tl.atomic_add(counters + BLOCKS_WRITTEN, 0, sem="acquire") < bank_blocks:
                        pass
                    tl.debug_barrier()
                tags, broken_draw = draw_weights(
                    tile, teacher, seed, draws, bank, DESIGN == "bank", BT, BC, BN, BK, PRECISION
                )
            broken |= broken_draw
            changed = (tags != label[:, None]) & (voting & ~broken)[:, None] & is_draw[None, :]
            token_count = _mode_count(tl.where(changed, tags, label[:, None]), is_draw[None, :], 512)
            token_hash = tl.where(changed, _mix(slot[:, None] * 512 + tags + 1), 0)
        voters += tl.sum(voting.to(tl.int32))

        label = tl.where(broken, 0, label)
        compared = slot < stop * has_student
        differs = voting & (broken | (compared & (tl.load(student + slot, compared, other=0) != label)))
        tl.store(labels + slot, tl.where(voting, label, -100).to(tl.int64), inside)
        tl.store(token_frequency + slot, _share(token_count, draws), inside)
        tl.store(token_disagrees + slot, differs, inside)

        # Add the tile to each sentence that it touches, and close those that end in it.
        tile_stop, taken, more = tl.minimum(start + BT, stop), start, sentence < last
        while more:
            end = tl.minimum(_boundary(sentence + 1, ends, is_packed, row_length, slots), stop)
            member = (slot >= taken) & (slot < end)
            any_disagrees |= tl.max((differs & member).to(tl.int32))
            if needs_draws:
                sequence_hash += tl.sum(tl.where(member[:, None], token_hash, 0), 0)
            more = end <= tile_stop
            if more:
                count = tl.max(_mode_count(sequence_hash[None, :], is_draw[None, :], LARGEST_INT64))
                tl.store(frequency + sentence, _share(count, draws))
                tl.store(disagrees + sentence, any_disagrees != 0)
                tl.store(selected + sentence, (any_disagrees != 0) | (count < sure_count))
                sequence_hash, any_disagrees = tl.zeros([BN], tl.int64), tl.full([], 0, tl.int32)
                sentence, taken = sentence + 1, end
                more = sentence < last
        start += BT

    if DESIGN == "bank":
        ended_before = tl.atomic_add(counters + PROGRAMS_ENDED, 1)
        if ended_before == tl.num_programs(0) - 1:
            tl.store(counters + tl.arange(0, 4), 0)


@triton.jit
def _boundary(sentence, ends, is_packed, row_length, slots):
    """The slot where a sentence starts. Clamped, so that unchecked offsets cannot reach outside the tensors."""
    given = tl.load(ends + sentence - 1, (sentence > 0) & (is_packed != 0), other=0)
    return tl.minimum(tl.maximum(tl.where(is_packed != 0, given, sentence * row_length), 0), slots)


@triton.jit
def _count(mask, stop):
    counts, start = tl.zeros([1024], tl.int32), stop * 0
    while start < stop:
        at = start + tl.arange(0, 1024)
        counts += (tl.load(mask + at, at < stop, other=0) != 0).to(tl.int32)
        start += 1024
    return tl.sum(counts.to(tl.int64))


@triton.jit
def _mode_count(values, counted, ABOVE_ALL: tl.constexpr):
    """How often each row's commonest value occurs. One turn for each distinct value: rarely more than three."""
    left = tl.broadcast_to(counted, values.shape)
    remaining = tl.sum(left.to(tl.int32), 1)
    mode = remaining * 0
    while tl.max(remaining - mode) > 0:
        same = left & (values == tl.min(tl.where(left, values, ABOVE_ALL), 1)[:, None])
        count = tl.sum(same.to(tl.int32), 1)
        left, remaining, mode = left & ~same, remaining - count, tl.maximum(mode, count)
    return mode


@triton.jit
def _mix(key):
    """SplitMix64's finaliser. Summed over the tags that a draw changed, it names the draw's sequence."""
    key = key.to(tl.uint64)
    key = (key ^ (key >> 30)) * 0xBF58476D1CE4E5B9
    key = (key ^ (key >> 27)) * 0x94D049BB133111EB
    return (key ^ (key >> 31)).to(tl.int64)


@triton.jit
def _share(count, draws):
    return tl.div_rn(count.to(tl.float32), (count * 0 + draws).to(tl.float32))  # "/" is approximate on a GPU
