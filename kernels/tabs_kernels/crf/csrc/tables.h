/* One thread's tables for a batch of sentences. Rows are padded to whole vectors: with -inf as scores, 0 otherwise. */

struct tables {
    const struct crf *crf;
    int tags, width;
    float *scores;       /* [from, to] */
    float *column_top;   /* [to]: the best score into each tag */
    float *odds, *odds_by_target; /* [from, to] and [to, from]: exp(scores - column_top) */
    float *start, *end;
    int64_t *positions;  /* of the sentence's tokens */
    float *alphas, *shares, *sums; /* [tokens, width]; see forward_step */
    float *ratios;       /* [tokens, width]; see backward_step */
    float *here, *before, *ratio; /* [width] */
};

static size_t lay_out_tables(struct tables *t, char *base) {
    struct arena arena = {base, 0};
    size_t row = t->width * sizeof(float), sums = !t->crf->paths, length = t->crf->length;
    float **rows[] = {&t->column_top, &t->start, &t->end, &t->here, &t->before, &t->ratio};
    for (int i = 0; i < 6; i++) *rows[i] = carve(&arena, row);
    t->scores = carve(&arena, t->tags * row);
    t->odds = carve(&arena, sums * t->tags * row);
    t->odds_by_target = carve(&arena, sums * t->tags * row);
    t->ratios = carve(&arena, sums * length * row);
    t->positions = carve(&arena, length * sizeof(int64_t));
    t->alphas = carve(&arena, length * row);
    t->shares = carve(&arena, sums * length * row);
    t->sums = carve(&arena, sums * length * row);
    return arena.used;
}

#define EACH_VECTOR(at, t) for (int at = 0; at < (t)->width; at += LANES)

/* The row's largest score, or 0 if all are forbidden: what to take off it without making a NaN. */
INLINE float shift_of(const struct tables *t, const float *row) {
    floats top = load(row);
    EACH_VECTOR(at, t) top = larger(top, load(row + at));
    float best = lane_max(top);
    return best == -INFINITY ? 0 : best;
}

INLINE void pad_scores(const struct tables *t, float *to, const float *from) {
    store(to + t->width - LANES, (floats){0} - INFINITY);
    memcpy(to, from, t->tags * sizeof(float));
}

static void fill_tables(struct tables *t) {
    const struct crf *c = t->crf;
    const int tags = t->tags, width = t->width;
    for (int from = 0; from < tags; from++) pad_scores(t, t->scores + from * width, c->transitions + from * tags);
    pad_scores(t, t->start, c->start);
    pad_scores(t, t->end, c->end);
    if (c->paths) return;
    EACH_VECTOR(at, t) {
        floats top = load(t->scores + at);
        for (int from = 1; from < tags; from++) top = larger(top, load(t->scores + from * width + at));
        top = CHOOSE(top == -INFINITY, (floats){0}, top);
        store(t->column_top + at, top);
        for (int from = 0; from < tags; from++)
            store(t->odds + from * width + at, exp_of_negative(load(t->scores + from * width + at) - top));
    }
    for (int to = 0; to < tags; to++)
        for (int from = 0; from < width; from++) t->odds_by_target[to * width + from] = from < tags ? t->odds[from * width + to] : 0;
}

INLINE int64_t find_tokens(struct tables *t, int64_t sentence) {
    int64_t count = 0, first = sentence * t->crf->length;
    for (int64_t at = first; at < first + t->crf->length; at++)
        if (t->crf->mask[at]) t->positions[count++] = at;
    return count;
}

/* Clamped, so that a wrong tag cannot reach outside the tables. */
INLINE int given_tag(const struct tables *t, int64_t token) {
    int64_t tag = t->crf->given[t->positions[token]];
    return tag < 0 ? 0 : tag >= t->tags ? t->tags - 1 : tag;
}
