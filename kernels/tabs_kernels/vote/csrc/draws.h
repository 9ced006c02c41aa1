/* The draws, for the tokens that the screen left and only for the classes that might win them. Lanes are draws. */

enum { BYTE_ROWS = DRAW_ROWS - 1 }; /* a product of bytes needs a register of its own */

INLINE ints real_draws(const struct teacher *t, int vector) { return (ints)lane_numbers() < t->draws - vector * LANES; }

/* Classes must come in rising order, so that ties go to the lowest. */
INLINE void offer(struct worker *w, int entry, int vector, int class, floats logits) {
    int at = entry * draw_vectors(w->teacher) + vector;
    ints wins = logits > w->best_logits[at];
    w->best_logits[at] = CHOOSE(wins, logits, w->best_logits[at]);
    w->best_classes[at] = CHOOSE(wins, (ints){0} + class, w->best_classes[at]);
    w->poison[entry] += (floats)((ints)logits & real_draws(w->teacher, vector)) * 0;
}

/* `rows` tokens by `vectors` vectors of draws, in registers. Entries from `count` on are padding. */
INLINE void float_tile(struct worker *w, int class, int vector, const uint8_t *entries, int count, const int rows,
                       const int vectors) {
    const struct teacher *t = w->teacher;
    const int64_t hidden = t->hidden;
    const float *h[DRAW_ROWS], *panels[2];
    floats sums[DRAW_ROWS][2];
    UNROLL for (int v = 0; v < vectors; v++) panels[v] = bank_panel(t, class, vector + v);
    UNROLL for (int r = 0; r < rows; r++) {
        h[r] = (const float *)w->queue[entries[r < count ? r : 0]].row;
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = load(panels[v] + hidden * LANES);
    }
    _Pragma("GCC unroll 2") for (int64_t unit = 0; unit < hidden; unit++) {
        floats deviations[2];
        UNROLL for (int v = 0; v < vectors; v++) deviations[v] = load(panels[v] + unit * LANES);
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < vectors; v++) sums[r][v] += h[r][unit] * deviations[v];
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++)
            if (r < count) offer(w, entries[r], vector + v, class, sums[r][v] + w->means[entries[r] * t->classes + class]);
}

enum pass {
    FLOATS,
    LABELS_IN_BYTES, /* leaves in best_logits what a class must stay below */
    TRIALS_IN_BYTES, /* lets in each class that does not */
};

/* As float_tile, with four times the products in an instruction. */
INLINE void byte_tile(struct worker *w, enum pass pass, int class, int vector, const uint8_t *entries, int count,
                      const int vectors) {
    const struct teacher *t = w->teacher;
    const int64_t fours = (t->hidden + 3) / 4;
    const int8_t *h[BYTE_ROWS];
    const uint32_t *panels[2];
    shorts sums[BYTE_ROWS][2] = {0};
    UNROLL for (int v = 0; v < vectors; v++) panels[v] = byte_panel(t, class, vector + v);
    UNROLL for (int r = 0; r < BYTE_ROWS; r++) h[r] = w->bytes + entries[r < count ? r : 0] * t->width;
    _Pragma("GCC unroll 4") for (int64_t four = 0; four < fours; four++) {
        words deviations[2];
        UNROLL for (int v = 0; v < vectors; v++) deviations[v] = (words)load(panels[v] + four * LANES);
        UNROLL for (int r = 0; r < BYTE_ROWS; r++) {
            uint32_t features;
            memcpy(&features, h[r] + 4 * four, 4);
            UNROLL for (int v = 0; v < vectors; v++)
                sums[r][v] = add_byte_products(sums[r][v], deviations[v], (words){0} + features);
        }
    }
    words totals[BYTE_ROWS][2];
    UNROLL for (int r = 0; r < BYTE_ROWS; r++)
        UNROLL for (int v = 0; v < vectors; v++) {
            KEEP_IN_REGISTER(sums[r][v]);
            totals[r][v] = (words)sums[r][v] + ((words)sums[r][v] >> 16);
        }
    for (int r = 0; r < BYTE_ROWS && r < count; r++)
        for (int v = 0; v < vectors; v++) {
            const int entry = entries[r], at = entry * t->classes + class;
            const struct byte_row *row = &w->byte_rows[entry];
            floats product = __builtin_convertvector((ints)((totals[r][v] - row->zero) << 16) >> 16, floats);
            floats logits = product * row->scale + load(bank_panel(t, class, vector + v) + t->hidden * LANES) + w->means[at];
            floats *ceiling = &w->best_logits[entry * draw_vectors(t) + vector + v];
            if (pass == LABELS_IN_BYTES) *ceiling = logits - row->margin;
            else if (lane_sum(__builtin_convertvector(~(logits < *ceiling) & real_draws(t, vector + v), floats))) w->standings[at] = IN;
        }
}

static void draw_class(struct worker *w, enum pass pass, int class) {
    const int vectors = draw_vectors(w->teacher), total = w->contender_counts[class];
    const bool in_bytes = BYTE_SCREEN && pass != FLOATS;
    for (int vector = 0; vector < vectors; vector += 2)
        for (int first = 0; first < total; first += in_bytes ? BYTE_ROWS : DRAW_ROWS) {
            const uint8_t *entries = w->contenders + class * QUEUE + first;
            int count = total - first;
            if (in_bytes && vector + 1 == vectors) byte_tile(w, pass, class, vector, entries, count, 1);
            else if (in_bytes) byte_tile(w, pass, class, vector, entries, count, 2);
            else if (vector + 1 == vectors) float_tile(w, class, vector, entries, count, DRAW_ROWS, 1);
            else if (count <= 4) float_tile(w, class, vector, entries, count, 4, 2);
            else float_tile(w, class, vector, entries, count, DRAW_ROWS, 2);
        }
}

INLINE void list_for_drawing(struct worker *w, int entry, int class) {
    w->contenders[class * QUEUE + w->contender_counts[class]++] = entry;
}

/* Draws for each class's list of entries, and empties the lists. */
static void draw_weights(struct worker *w, enum pass pass) {
    /* Threads that need the same classes share the work of drawing them. */
    for (int class = 0; class < w->teacher->classes; class++)
        if (w->contender_counts[class]) draw_class_once(w->teacher, class);
    for (int class = 0; class < w->teacher->classes; class++)
        if (w->contender_counts[class]) {
            await_class(w->teacher, class);
            draw_class(w, pass, class);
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
