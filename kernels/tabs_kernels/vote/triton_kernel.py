# mypy: ignore-errors
"""The fused vote. Each program owns a run of whole sentences, screens it, and draws for the tokens that stay unsure.

In these files `p_` is a pointer, `b_` a block of values and `m_` a mask. triton_config.py names the blocks' sizes.
`vote_kernel` is the only function that is launched, and it explains the arguments. The others take them in groups:
`tokens` and `teacher` (triton_inputs.py), `run` (triton_sentences.py) and `weight_cache` (triton_weight_cache.py).
`b_slot` holds a tile's slots, and `m_voting` or `m_queued` says which of them count.
"""

import triton
import triton.language as tl

from tabs_kernels.vote.triton_draws import tags_by_logits, tags_by_weights
from tabs_kernels.vote.triton_inputs import Teacher, Tokens
from tabs_kernels.vote.triton_queue import empty_queue, enqueue, voters_before
from tabs_kernels.vote.triton_screen import largest_sigmas, screen
from tabs_kernels.vote.triton_sentences import Sentences, own_run, start_of
from tabs_kernels.vote.triton_tally import Sequences, record_draws, record_labels, settle_sentences
from tabs_kernels.vote.triton_weight_cache import complete_weight_cache, draw_share, open_weight_cache

# Triton would compile anew for each alignment and for each 1. This way the launcher alone says which binary runs.
_UNSPECIALISED = [
    "p_features", "p_mask", "p_student", "p_ends", "p_mu", "p_rho", "p_bias_mu", "p_bias_rho",
    "sentences", "slots", "sentence_stride", "token_stride", "hidden_stride",
    "first_end", "classes", "hidden", "draws", "seed", "stamp", "sure_count",
]  # fmt: skip


@triton.jit(do_not_specialize=_UNSPECIALISED)
def vote_kernel(
    p_features, p_mask, p_student, p_ends, p_mu, p_rho, p_bias_mu, p_bias_rho, p_cache, votes,
    seed: tl.int64, stamp: tl.int64,
    sentences: tl.int64, slots: tl.int64, sentence_stride: tl.int64, token_stride: tl.int64, hidden_stride: tl.int64,
    first_end, classes, hidden, draws, sure_count, screen_width,
    CONFIG: tl.constexpr,
):  # fmt: skip
    """Votes on every sentence. A slot is a token's place in the results, padding included.

    Args:
        p_features: `[sentences, length, hidden]` if the sentences are padded, or `[tokens, hidden]` if they are packed.
        p_mask: for each slot, whether its token votes. None if all do.
        p_student: for each slot, the tag that the teacher's is compared with. None for no comparison.
        p_ends: for each packed sentence, the slot after its last. None if the sentences are padded.
        p_mu: the means of the teacher's weights, `[classes, hidden]`.
        p_rho: their standard deviations before softplus, in the same shape.
        p_bias_mu: the means of the biases, `[classes]`. None stands for zeros.
        p_bias_rho: their standard deviations before softplus. None if the biases are not drawn.
        p_cache: scratch memory in which the programs share the drawn weights. None if each draws its own.
        votes: a `Votes` of pointers, to which the results are written.
        seed: the key of the random draws.
        stamp: a number that no earlier launch had. It marks the blocks of the cache that this launch has written.
        sentences: the number of sentences.
        slots: the number of slots in all of them.
        sentence_stride: the elements of the features from one padded sentence to the next.
        token_stride: the elements from one token to the next.
        hidden_stride: the elements from one hidden unit to the next.
        first_end: the index of the first sentence's end in `p_ends`: 1 if that holds offsets, and otherwise 0.
        classes: the number of tags.
        hidden: the width of the features.
        draws: how many times the weights, or the logits, are drawn.
        sure_count: a sentence is selected if fewer draws than this agree on its whole sequence of tags.
        screen_width: a token needs no draws if its best tag leads by more than this many standard deviations.
        CONFIG: the sizes of the blocks and the other constants of this binary, as a `triton_config.Config`.
    """
    if CONFIG.ALIGN > 1:  # true already, but the compiler must see it to make the loads wide
        UNITS: tl.constexpr = 8 * CONFIG.ALIGN // p_features.dtype.element_ty.primitive_bitwidth
        hidden, hidden_stride = hidden // UNITS * UNITS, 1
    slots, sentences = slots.to(tl.int64), sentences.to(tl.int64)  # the interpreter ignores the annotations
    row_length = slots // sentences if p_ends is None else None
    if p_ends is not None:
        p_ends += first_end  # offsets begin with a 0 that ends nothing
    tokens = Tokens(p_features, p_mask, p_student, row_length, sentence_stride, token_stride, hidden_stride)
    teacher = Teacher(p_mu, p_rho, p_bias_mu, p_bias_rho, classes, hidden, draws, seed)

    weight_cache = None if p_cache is None else open_weight_cache(p_cache, stamp, teacher, CONFIG)
    if weight_cache is not None:
        draw_share(weight_cache, teacher, CONFIG)
    first, last = own_run(Sentences(p_ends, row_length, slots, sentences * 0, sentences))
    if first < last:
        run = Sentences(p_ends, row_length, slots, first, last)
        _vote_on_run(votes, tokens, teacher, weight_cache, run, sure_count, screen_width, CONFIG)


@triton.jit
def _vote_on_run(votes, tokens, teacher, weight_cache, run, sure_count, screen_width, CONFIG: tl.constexpr):
    """Screens the run a tile at a time, and draws whenever the unsure tokens fill a tile of their own."""
    settle_sentences(votes, run)
    sigma, bias_sigma = largest_sigmas(teacher)
    begin, stop = start_of(run, run.first), start_of(run, run.last)
    voters = voters_before(tokens, begin) if CONFIG.LOGITS else begin
    queue, waiting = empty_queue(CONFIG), tl.full([], 0, tl.int32)
    sequences = Sequences(run.last, tl.zeros([CONFIG.BN], tl.int64))
    has_drawn = tl.full([], 0, tl.int1)

    # Hoisting index arithmetic out of these loops would hold it all in registers at once.
    for start in tl.range(begin, stop, CONFIG.BS, disable_licm=True):
        b_slot = start + tl.arange(0, CONFIG.BS).to(tl.int64)
        m_inside = b_slot < stop
        m_voting = m_inside if tokens.p_mask is None else tl.load(tokens.p_mask + b_slot, m_inside, other=0) != 0
        b_label, m_broken, m_unsure = screen(tokens, teacher, b_slot, m_voting, sigma, bias_sigma, screen_width, CONFIG)
        record_labels(votes, tokens, run, b_slot, m_inside, m_voting, b_label, m_broken)

        b_place = tl.where(m_unsure, waiting + tl.cumsum(m_unsure.to(tl.int32), 0) - 1, -1)  # in the queue
        waiting += tl.sum(m_unsure.to(tl.int32))
        queue = enqueue(queue, b_place, start, voters, m_voting)
        padding = tl.where(stop - start > CONFIG.BS, 0, CONFIG.BT - 1)  # only the run's last tile may be short
        for _ in tl.range((waiting + padding) // CONFIG.BT, disable_licm=True):
            m_queued = tl.arange(0, CONFIG.BT) < waiting
            b_tags, m_overflowed = _draw(tokens, teacher, weight_cache, queue, m_queued, has_drawn, sigma, CONFIG)
            sequences = record_draws(
                votes, run, sequences, queue.b_slot, m_queued, b_tags, m_overflowed, teacher.draws, sure_count
            )
            waiting, b_place, has_drawn = waiting - CONFIG.BT, b_place - CONFIG.BT, tl.full([], 1, tl.int1)
            queue = enqueue(queue, b_place, start, voters, m_voting)
        voters += tl.sum(m_voting.to(tl.int32))


@triton.jit
def _draw(tokens, teacher, weight_cache, queue, m_queued, has_drawn, sigma, CONFIG: tl.constexpr):
    """Draws for the queue. `has_drawn` says that the cache is known to be complete; `sigma` is the weights' largest."""
    if CONFIG.LOGITS:
        b_tags, m_broken = tags_by_logits(tokens, teacher, queue.b_slot, m_queued, queue.b_voter, sigma, CONFIG)
    else:
        if weight_cache is not None and not has_drawn:
            complete_weight_cache(weight_cache, teacher, CONFIG)
        b_tags, m_broken = tags_by_weights(tokens, teacher, weight_cache, queue.b_slot, m_queued, CONFIG)
    return b_tags, m_broken
