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

/* `rows` tokens by `vectors` vectors of draws, in registers. Entries from `count` on are padding. */
INLINE void float_tile(struct worker *w, int class, int vector, const uint8_t *entries, int count, const int rows,
                       const int vectors) {
    const struct teacher *t = w->teacher;
    const int64_t hidden = t->hidden;
    const float *h[DRAW_ROWS], *panels[2];
    floats totals[DRAW_ROWS][2];
    UNROLL for (int v = 0; v < vectors; v++) panels[v] = bank_panel(t, class, vector + v);
    UNROLL for (int r = 0; r < rows; r++) {
        h[r] = (const float *)w->queue[entries[r < count ? r : 0]].row;
        UNROLL for (int v = 0; v < vectors; v++) totals[r][v] = load(panels[v] + hidden * LANES);
    }
    for (int64_t start = 0; start < hidden; start += LONGEST_SUM) {
        const int64_t end = start + LONGEST_SUM < hidden ? start + LONGEST_SUM : hidden;
        floats sums[DRAW_ROWS][2] = {0};
        int64_t unit = start;
        for (; unit + 4 <= end; unit += 4) EACH(4) add_unit(sums, h, panels, unit, i, rows, vectors);
        for (; unit < end; unit++) add_unit(sums, h, panels, unit, 0, rows, vectors);
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < vectors; v++) totals[r][v] += sums[r][v];
        KEEP_IN_MEMORY(totals);
    }
    for (int r = 0; r < rows && r < count; r++)
        for (int v = 0; v < vectors; v++)
            offer(w, entries[r], vector + v, class, totals[r][v] + w->means[entries[r] * t->classes + class]);
}

/* Draws for each class's list of entries, and empties the lists. */
static void draw_weights(struct worker *w) {
    const int vectors = draw_vectors(w->teacher);
    for (int class = 0; class < w->teacher->classes; class++) {
        const int total = w->contender_counts[class];
        if (total) await_class(w->teacher, class);
        for (int vector = 0; vector < vectors; vector += 2)
            for (int first = 0; first < total; first += DRAW_ROWS) {
                const uint8_t *entries = w->contenders + class * QUEUE + first;
                const int count = total - first;
                if (vector + 1 == vectors) float_tile(w, class, vector, entries, count, DRAW_ROWS, 1);
                else if (count <= 4) float_tile(w, class, vector, entries, count, 4, 2);
                else float_tile(w, class, vector, entries, count, DRAW_ROWS, 2);
            }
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
