# mypy: ignore-errors
"""The CRF kernels: a program a sentence, with the transitions in registers and every step in log space."""

import triton
import triton.language as tl

INF = tl.constexpr(float("inf"))
# Triton would compile anew for each alignment, and the first use checks only one binary.
_UNSPECIALISED = ["emissions", "transitions", "start", "end", "mask", "length", "tags"]


@triton.jit
def _shift(top):
    return tl.where(top == -INF, 0, top)


@triton.jit
def _tables(transitions, start, end, tags, BK: tl.constexpr):
    tag = tl.arange(0, BK)
    real = tag < tags
    scores = tl.load(transitions + tag[:, None] * tags + tag[None, :], real[:, None] & real[None, :], other=-INF)
    return tag, real, scores, tl.load(start + tag, real, other=-INF), tl.load(end + tag, real, other=-INF)


@triton.jit
def _given_tag(given, at, tags):
    return tl.minimum(tl.maximum(tl.load(given + at), 0), tags - 1).to(tl.int32)


@triton.jit(do_not_specialize=[*_UNSPECIALISED, "path", "has_path", "gradients"])
def sum_kernel(
    emissions, transitions, start, end, mask, path, value, per_position, per_transition, alphas,
    length: tl.int64, tags, has_path, gradients, BK: tl.constexpr,
):  # fmt: skip
    """The forward-backward algorithm for one sentence. All tensors are contiguous.

    Args:
        emissions: each tag's score at each position, `[batch, length, tags]`. A score of -inf forbids.
        transitions: the score of going from one tag to another, `[from, to]`.
        start: each tag's score at a sentence's first position, `[tags]`.
        end: each tag's score at its last position, `[tags]`.
        mask: `[batch, length]`. Positions where it is false are stepped over.
        path: a tag for each position, `[batch, length]`. It is read only if `has_path` is 1.
        value: receives the log-partition, less the path's score if there is one, `[batch]`.
        per_position: receives the value's gradient by the emissions, `[batch, length, tags]`.
        per_transition: receives its gradient by the transitions, `start` and `end`, `[batch, tags + 2, tags]`.
        alphas: scratch memory for the forward scores, `[batch, length, tags]`.
        length: the positions in each row.
        tags: the number of tags.
        has_path: 1 or 0. It is not a constant, so that one binary serves both.
        gradients: 1 to compute the gradients. With 0, only `value` is written.
        BK: the size of a block of tags: a power of two, and at least `tags`.
    """
    sentence = tl.program_id(0).to(tl.int64)
    tag, real, scores, first_scores, last_scores = _tables(transitions, start, end, tags, BK)
    alpha, total = tl.zeros([BK], tl.float32), tl.full([], 0, tl.float64)
    seen, previous = tl.full([], 0, tl.int32), tl.full([], 0, tl.int32)
    at = sentence * length
    while at < (sentence + 1) * length:
        if tl.load(mask + at) != 0:
            incoming = first_scores
            if seen > 0:
                if gradients != 0:
                    tl.store(alphas + at * tags + tag, alpha, real)
                pairs = alpha[:, None] + scores
                top = _shift(tl.max(pairs, 0))
                incoming = top + tl.log(tl.sum(tl.exp(pairs - top[None, :]), 0))
            alpha = incoming + tl.load(emissions + at * tags + tag, real, other=-INF)
            shift = _shift(tl.max(alpha))
            alpha, total = alpha - shift, total + shift.to(tl.float64)
            if has_path != 0:
                current = _given_tag(path, at, tags)
                step = tl.where(seen > 0, tl.load(transitions + previous * tags + current), tl.load(start + current))
                total -= step.to(tl.float64) + tl.load(emissions + at * tags + current).to(tl.float64)
                previous = current
            seen += 1
        at += 1

    shift = _shift(tl.max(alpha + last_scores))
    odds = tl.exp(alpha + last_scores - shift)
    mass = tl.sum(odds)
    total += (shift + tl.log(mass) - tl.where(has_path != 0, tl.load(end + previous), 0)).to(tl.float64)
    tl.store(value + sentence, tl.where(seen > 0, total, 0).to(tl.float32))

    if gradients != 0:
        tl.debug_barrier()  # other threads wrote the alphas that this one reads
        out = per_transition + sentence * (tags + 2) * tags
        weight = (has_path * tl.minimum(seen, 1)).to(tl.float32)  # of the given path
        marginal = odds * tl.where((seen > 0) & (mass > 0), 1 / mass, 0)
        tl.store(out + (tags + 1) * tags + tag, marginal - (tag == previous) * weight, real)
        pair_sums, following = tl.zeros([BK, BK], tl.float32), tl.full([], -1, tl.int32)
        while at > sentence * length:
            at -= 1
            here = tl.zeros([BK], tl.float32)
            if tl.load(mask + at) != 0:
                here = marginal
                if has_path != 0:
                    current = _given_tag(path, at, tags)
                    here -= (tag == current).to(tl.float32)
                    pair_sums -= ((tag == current)[:, None] & (tag == following)[None, :]).to(tl.float32)
                    following = current
                seen -= 1
                if seen > 0:  # P(tag before, tag here) = P(tag here) · P(tag before | tag here)
                    pairs = tl.load(alphas + at * tags + tag, real, other=-INF)[:, None] + scores
                    pairs = tl.exp(pairs - _shift(tl.max(pairs, 0))[None, :])
                    pairs *= (marginal / tl.maximum(tl.sum(pairs, 0), 1))[None, :]
                    pair_sums += pairs
                    marginal = tl.sum(pairs, 1)
                    marginal /= tl.maximum(tl.sum(marginal), 0.5)
            tl.store(per_position + at * tags + tag, here, real)
        tl.store(out + tags * tags + tag, marginal - (tag == following) * weight, real)
        tl.store(out + tag[:, None] * tags + tag[None, :], pair_sums, real[:, None] & real[None, :])


@triton.jit
def _first_best(scores, tag):
    """As argmax, but 0 where all are NaN."""
    return tl.min(tl.where(scores < tl.max(tl.where(scores == scores, scores, -INF)), 2**30, tag))


@triton.jit(do_not_specialize=[*_UNSPECIALISED, "gold", "costs", "has_costs"])
def viterbi_kernel(
    emissions, transitions, start, end, mask, gold, costs, paths, alphas,
    length: tl.int64, tags, has_costs, BK: tl.constexpr,
):  # fmt: skip
    """Finds one sentence's best sequence of tags. All tensors are contiguous.

    Args:
        emissions: each tag's score at each position, `[batch, length, tags]`. A score of -inf forbids.
        transitions: the score of going from one tag to another, `[from, to]`.
        start: each tag's score at a sentence's first position, `[tags]`.
        end: each tag's score at its last position, `[tags]`.
        mask: `[batch, length]`. Positions where it is false are stepped over.
        gold: the gold tags, `[batch, length]`. They are read only if `has_costs` is 1.
        costs: what is added to a tag's score, given the gold tag, `[gold, tag]`.
        paths: receives the best tags, `[batch, length]`, with -100 where the mask is false.
        alphas: scratch memory for the best scores so far, `[batch, length, tags]`.
        length: the positions in each row.
        tags: the number of tags.
        has_costs: 1 to add the costs, as a max-margin loss needs, and otherwise 0.
        BK: the size of a block of tags: a power of two, and at least `tags`.
    """
    sentence = tl.program_id(0).to(tl.int64)
    tag, real, scores, incoming, outgoing = _tables(transitions, start, end, tags, BK)
    at = sentence * length
    while at < (sentence + 1) * length:
        if tl.load(mask + at) != 0:
            alpha = incoming + tl.load(emissions + at * tags + tag, real, other=-INF)
            if has_costs != 0:
                alpha += tl.load(costs + _given_tag(gold, at, tags) * tags + tag, real, other=0)
            alpha -= _shift(tl.max(alpha))
            tl.store(alphas + at * tags + tag, alpha, real)
            incoming = tl.max(alpha[:, None] + scores, 0)
        at += 1

    tl.debug_barrier()  # other threads wrote the alphas that this one reads
    while at > sentence * length:
        at -= 1
        best = tl.full([], -100, tl.int32)
        if tl.load(mask + at) != 0:
            best = tl.minimum(
                _first_best(tl.load(alphas + at * tags + tag, real, other=-INF) + outgoing, tag), tags - 1
            )
            outgoing = tl.load(transitions + tag * tags + best, real, other=-INF)
        tl.store(paths + at, best.to(tl.int64))
