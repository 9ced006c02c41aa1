/* Viterbi. The sweep keeps only scores; the way back finds each step again, for one tag instead of all. */

/* The first tag with the best alpha[tag] + scores[tag * stride]. */
INLINE int best_tag(const struct tables *t, const float *alpha, const float *scores, int stride) {
    int tag = 0;
    float best = alpha[0] + scores[0];
    for (int other = 1; other < t->tags; other++) {
        float score = alpha[other] + scores[other * stride];
        tag = score > best ? other : tag;
        best = score > best ? score : best;
    }
    return tag;
}

INLINE floats best_into(const struct tables *t, const float *before, int at) {
    floats even = before[0] + load(t->scores + at), odd = even;
    int from = 1;
    for (; from + 2 <= t->tags; from += 2) {
        odd = larger(odd, before[from] + load(t->scores + from * t->width + at));
        even = larger(even, before[from + 1] + load(t->scores + (from + 1) * t->width + at));
    }
    if (from < t->tags) odd = larger(odd, before[from] + load(t->scores + from * t->width + at));
    return larger(even, odd);
}

static void decode_sentence(struct tables *t, int64_t sentence) {
    const struct crf *c = t->crf;
    const int64_t tokens = find_tokens(t, sentence);
    for (int64_t at = sentence * c->length; at < (sentence + 1) * c->length; at++) c->paths[at] = NO_LABEL;
    for (int64_t token = 0; token < tokens; token++) {
        float *alpha = t->alphas + token * t->width;
        pad_scores(t, t->here, c->emissions + t->positions[token] * t->tags);
        if (c->costs && c->given) {
            const float *costs = c->costs + given_tag(t, token) * t->tags;
            for (int tag = 0; tag < t->tags; tag++) t->here[tag] += costs[tag];
        }
        EACH_VECTOR(at, t) store(alpha + at, (token ? best_into(t, alpha - t->width, at) : load(t->start + at)) + load(t->here + at));
        if (token % 8 == 7) { /* often enough to keep float32 precise in long sentences */
            float shift = shift_of(t, alpha);
            EACH_VECTOR(at, t) store(alpha + at, load(alpha + at) - shift);
        }
    }
    int tag = 0;
    for (int64_t token = tokens - 1; token >= 0; token--) {
        const float *alpha = t->alphas + token * t->width;
        tag = token == tokens - 1 ? best_tag(t, alpha, t->end, 1) : best_tag(t, alpha, t->scores + tag, t->width);
        c->paths[t->positions[token]] = tag;
    }
}
