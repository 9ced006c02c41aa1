/* A batch's summed loss and its gradients in one call. At a batch's size, torch's own steps around the sums would
   take longer than the sums. */

struct likelihood {
    struct crf crf;     /* without `value` and `per_transition`. Its mask may be NULL, and its tags NO_LABEL */
    const float *penalties; /* [tags + 1, tags + 1], the sentence's edge last; or NULL */
    double sign; /* of the total alone */
    double scale;
    int per_token; /* divide by the number of tokens too */
    float *total, *by_transitions, *by_start, *by_end; /* the last three, with per_position, may be NULL */
};

static size_t lay_out_likelihood(const struct likelihood *l, struct crf *ready, char *base) {
    const struct crf *c = &l->crf;
    const size_t edges = (c->tags + 2) * (size_t)c->tags * sizeof(float);
    struct arena arena = {base, 0};
    ready->mask = carve(&arena, c->batch * c->length);
    ready->transitions = carve(&arena, edges);
    ready->value = carve(&arena, c->batch * sizeof(float));
    ready->per_transition = c->per_position ? carve(&arena, c->batch * edges) : NULL;
    return arena.used;
}

/* Fills in the mask and the scores. Returns the number of tokens, or -1 if a tag does not exist. */
static int64_t begin_likelihood(const struct likelihood *l, struct crf *ready) {
    const struct crf *c = &l->crf;
    const int tags = c->tags;
    uint8_t *mask = (uint8_t *)ready->mask;
    float *transitions = (float *)ready->transitions, *start = transitions + tags * tags, *end = start + tags;
    int64_t tokens = 0;
    for (int64_t at = 0; at < c->batch * c->length; at++) {
        tokens += mask[at] = (!c->mask || c->mask[at]) && c->given[at] != NO_LABEL;
        if (mask[at] && (uint64_t)c->given[at] >= (uint64_t)tags) return -1;
    }
    for (int from = 0; from < tags; from++) {
        const float *penalties = l->penalties ? l->penalties + from * (tags + 1) : NULL;
        for (int to = 0; to < tags; to++) transitions[from * tags + to] = c->transitions[from * tags + to] + (penalties ? penalties[to] : 0);
        start[from] = c->start[from] + (penalties ? l->penalties[tags * (tags + 1) + from] : 0);
        end[from] = c->end[from] + (penalties ? penalties[tags] : 0);
    }
    ready->start = start, ready->end = end;
    return tokens;
}

/* Adds the sentences up in their order, so that the threads' number changes nothing. False if the sum is not finite. */
static bool end_likelihood(const struct likelihood *l, const struct crf *ready, int64_t tokens) {
    const int64_t tags = ready->tags, edges = (tags + 2) * tags;
    const float scale = l->scale / (l->per_token && tokens ? tokens : 1);
    double total = 0;
    for (int64_t sentence = 0; sentence < ready->batch; sentence++) total += ready->value[sentence];
    *l->total = l->sign * total * scale;
    if (!ready->per_position) return isfinite(total);
    float *sums = ready->per_transition;
    for (int64_t sentence = 1; sentence < ready->batch; sentence++)
        for (int64_t at = 0; at < edges; at++) sums[at] += sums[sentence * edges + at];
    for (int64_t at = 0; at < tags * tags; at++) l->by_transitions[at] = scale * sums[at];
    for (int64_t at = 0; at < tags; at++) l->by_start[at] = scale * sums[tags * tags + at], l->by_end[at] = scale * sums[edges - tags + at];
    if (scale != 1) for (int64_t at = 0; at < ready->batch * ready->length * tags; at++) ready->per_position[at] *= scale;
    return isfinite(total);
}
