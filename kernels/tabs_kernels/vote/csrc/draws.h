/* The float32 draws, for the tokens that the screens left and only for the classes that might win them. Lanes are draws. */

INLINE void offer(struct worker *w, int entry, int vector, int class, floats logits) {
    struct leaders *top = &w->leaders[entry * draw_vectors(w->teacher) + vector];
    const floats best = top->logits[0], second = top->logits[1];
    const ints offered = (ints){0} + class;
    top->classes[1] = CHOOSE(logits > best, top->classes[0], CHOOSE(logits > second, offered, top->classes[1]));
    top->classes[0] = CHOOSE(logits > best, offered, top->classes[0]);
    top->logits[2] = larger(top->logits[2], smaller(logits, second));
    top->logits[1] = larger(second, smaller(logits, best));
    top->logits[0] = larger(logits, best);
}

INLINE void add_unit(floats sums[][2], const float *const *h, const float *const *panels, int64_t first, const int after,
                     const int rows, const int vectors) {
    floats deviations[2];
    UNROLL for (int v = 0; v < vectors; v++) deviations[v] = load(panels[v] + first * LANES + after * LANES);
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] += (h[r] + first)[after] * deviations[v];
}

/* Adds one block of units to the totals of `rows` tokens by `vectors` vectors of draws. Entries from `count` on are padding. */
INLINE void float_tile(struct worker *w, const float *const *panels, int64_t start, const uint8_t *entries, int count,
                       floats totals[][2], const int rows, const int vectors) {
    const int64_t end = start + LONGEST_SUM < w->teacher->hidden ? start + LONGEST_SUM : w->teacher->hidden;
    const float *h[DRAW_ROWS];
    floats sums[DRAW_ROWS][2] = {0};
    UNROLL for (int r = 0; r < rows; r++) h[r] = (const float *)w->queue[entries[r < count ? r : 0]].row;
    int64_t unit = start;
    /* In 16 registers, four units a turn would spill the sums. */
    for (; !SMALL_CORE && unit + 4 <= end; unit += 4) EACH(4) add_unit(sums, h, panels, unit, i, rows, vectors);
    _Pragma("GCC unroll 2") for (; unit < end; unit++) add_unit(sums, h, panels, unit, 0, rows, vectors);
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) totals[r][v] += sums[r][v];
}

/* The smallest tile that holds `count` entries. */
INLINE void fitting_tile(struct worker *w, const float *const *panels, int64_t start, const uint8_t *entries, int count,
                         floats totals[][2], const int vectors) {
    if (count <= 2) float_tile(w, panels, start, entries, count, totals, 2, vectors);
    else if (count <= 4) float_tile(w, panels, start, entries, count, totals, 4, vectors);
    else if (DRAW_ROWS > 6 && count <= 6) float_tile(w, panels, start, entries, count, totals, 6, vectors);
    else float_tile(w, panels, start, entries, count, totals, DRAW_ROWS, vectors);
}

/* Block by block, which keeps sums short. A large core keeps the bank's block in L1. A small one cannot hold the queue's
   rows in L2, so it reads each from end to end, which the processor fetches ahead. */
INLINE void draw_class(struct worker *w, int class, int vector, const int vectors) {
    const struct teacher *t = w->teacher;
    const uint8_t *entries = w->contenders + class * QUEUE;
    const int count = w->contender_counts[class];
    const float *panels[2] = {bank_panel(t, class, vector), bank_panel(t, class, vector + vectors - 1)};
    floats totals[QUEUE + DRAW_ROWS][2];
    for (int at = 0; at < round_up(count, DRAW_ROWS); at++) EACH(vectors) totals[at][i] = load(panels[i] + t->hidden * LANES);
    const int at_once = SMALL_CORE ? DRAW_ROWS : count;
    for (int first = 0; first < count; first += at_once)
        for (int64_t start = 0; start < t->hidden; start += LONGEST_SUM)
            for (int at = first; at < first + at_once; at += DRAW_ROWS)
                fitting_tile(w, panels, start, entries + at, count - at, totals + at, vectors);
    for (int at = 0; at < count; at++)
        EACH(vectors) offer(w, entries[at], vector + i, class, totals[at][i] + w->means[entries[at] * t->classes + class]);
}

/* Draws for each class's list of entries, and empties the lists. */
static void draw_weights(struct worker *w) {
    const int vectors = draw_vectors(w->teacher);
    for (int class = 0; class < w->teacher->classes; class++) {
        if (!w->contender_counts[class]) continue;
        await_class(w->teacher, class);
        for (int vector = 0; vector + 1 < vectors; vector += 2) draw_class(w, class, vector, 2);
        if (vectors % 2) draw_class(w, class, vectors - 1, 1);
        w->contender_counts[class] = 0;
    }
}

static void draw_logits(struct worker *w, int entry, const uint16_t *contenders, int count) {
    const struct teacher *t = w->teacher;
    const float *mean = w->means + entry * t->classes, *spread = w->spreads + entry * t->classes;
    for (int vector = 0; vector < draw_vectors(t); vector++)
        for (int i = 0; i < count;) {
            int group = contenders[i] / 4;
            floats normals[4];
            four_normals(t->seed, LOGIT_STREAM, w->queue[entry].place.voter, group, vector * LANES, normals);
            for (; i < count && contenders[i] / 4 == group; i++) {
                int class = contenders[i];
                offer(w, entry, vector, class, mean[class] + spread[class] * normals[class % 4]);
            }
        }
}
