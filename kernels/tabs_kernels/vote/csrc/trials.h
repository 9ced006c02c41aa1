/* Most classes inside the first screen's width still lose every draw by a distance, which bytes are enough to show. */

enum { BYTE_ROWS = DRAW_ROWS - 1, VNNI_ROWS = DRAW_ROWS }; /* without VNNI, a product needs a register of its own */

enum pass {
    LABELS, /* sets the ceilings */
    RIVALS, /* lets in each class that reaches one */
};

/* Rounds the entry's features to bytes. False if a product could not be trusted.

   Over the draws, a byte product errs by two sub-Gaussian terms: the features' rounding times the weights' noise, and
   the rounded features times the weights' rounding. The margin is screen_width + 1 of their scale, so this screen errs
   less often than the first. The product's own scale is at most LONGEST * (STEPS_PER_SIGMA + 1/2), and 16 bits hold
   eight times that. */
static bool round_to_bytes(struct worker *w, int entry) {
    enum { WANTED_LENGTH = 360, LONGEST = 385 };
    const struct teacher *t = w->teacher;
    const float *h = (const float *)w->queue[entry].row;
    const float step = w->queue[entry].norm / WANTED_LENGTH, per_step = 1 / step;
    const floats limit = (floats){0} + 127;
    if (!(step > 0x1p-40f)) return false;
    floats error = {0}, length = {0}, total = {0};
    int8_t *bytes = w->bytes + entry * t->width;
    struct lookahead ahead = spare_lookahead(&w->stream, t->width / LANES, 32);
    for (int64_t unit = 0, width = t->width; unit < width; unit += LANES) {
        floats exact = load(h + unit) * per_step, rounded = round_to_whole(exact);
        rounded = smaller(larger(rounded, -limit), limit);
        store_bytes(bytes + unit, __builtin_convertvector(rounded, ints));
        error += (exact - rounded) * (exact - rounded);
        length += rounded * rounded;
        total += rounded;
        fetch(&ahead);
    }
    float scale = step * t->byte_step, norm = sqrtf(lane_sum(length));
    float per_logit = scale * (STEPS_PER_SIGMA * sqrtf(lane_sum(error)) + norm / 2);
    float margin = (w->problem->screen_width + 1) * (float)M_SQRT2 * per_logit + 2 * w->queue[entry].error;
    w->byte_rows[entry] = (struct byte_row){scale, margin, BYTE_ZERO * (int32_t)lane_sum(total)};
    return norm <= LONGEST;
}

/* `products` hold the entry's bytes times a byte panel, in their low 16 bits. */
INLINE void judge_trial(struct worker *w, enum pass pass, int entry, int class, int vector, words products) {
    const struct teacher *t = w->teacher;
    const struct byte_row *row = &w->byte_rows[entry];
    const int at = entry * t->classes + class;
    floats product = __builtin_convertvector((ints)((products - row->zero) << 16) >> 16, floats);
    floats logits = product * row->scale + load(bank_panel(t, class, vector) + t->hidden * LANES) + w->means[at];
    floats *ceiling = &w->ceilings[entry * draw_vectors(t) + vector];
    if (pass == LABELS) *ceiling = logits - row->margin;
    else if (any_lane(~(logits < *ceiling) & real_draws(t, vector))) w->standings[at] = IN, w->queue[entry].contested = true;
}

/* As float_tile, with four times the products in an instruction. */
INLINE void byte_tile(struct worker *w, enum pass pass, int class, int vector, const uint8_t *entries, int count,
                      const int rows, const int vectors, const bool has_vnni) {
    const struct teacher *t = w->teacher;
    const int64_t fours = t->width / 4; /* the features' padding is 0 */
    const int8_t *h[VNNI_ROWS];
    const uint32_t *panels[2];
    words sums[VNNI_ROWS][2] = {0}, totals[VNNI_ROWS][2];
    struct lookahead ahead = spare_lookahead(&w->stream, fours / 2, 64);
    UNROLL for (int v = 0; v < vectors; v++) panels[v] = byte_panel(t, class, vector + v);
    UNROLL for (int r = 0; r < rows; r++) h[r] = w->bytes + entries[r < count ? r : 0] * t->width;
    for (int64_t first = 0; first < fours; first += 2) {
        UNROLL for (int64_t four = first; four < first + 2; four++) {
            words deviations[2];
            UNROLL for (int v = 0; v < vectors; v++) deviations[v] = (words)load(panels[v] + four * LANES);
            UNROLL for (int r = 0; r < rows; r++) {
                uint32_t packed;
                memcpy(&packed, h[r] + 4 * four, 4);
                words features = (words){0} + packed;
                UNROLL for (int v = 0; v < vectors; v++) {
                    sums[r][v] = has_vnni ? add_four_byte_products(sums[r][v], deviations[v], features, true)
                                          : (words)add_byte_products((shorts)sums[r][v], deviations[v], features);
                    KEEP_IN_REGISTER(sums[r][v]);
                }
            }
        }
        fetch(&ahead);
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) totals[r][v] = has_vnni ? sums[r][v] : sums[r][v] + (sums[r][v] >> 16);
    for (int r = 0; r < rows && r < count; r++)
        for (int v = 0; v < vectors; v++) judge_trial(w, pass, entries[r], class, vector + v, totals[r][v]);
}

INLINE void try_class(struct worker *w, enum pass pass, int class, const int rows, const bool has_vnni) {
    const int vectors = draw_vectors(w->teacher), total = w->contender_counts[class];
    for (int vector = 0; vector < vectors; vector += 2)
        for (int first = 0; first < total; first += rows) {
            const uint8_t *entries = w->contenders + class * QUEUE + first;
            const int count = total - first;
            if (vector + 1 == vectors) byte_tile(w, pass, class, vector, entries, count, rows, 1, has_vnni);
            else if (count <= 2) byte_tile(w, pass, class, vector, entries, count, 2, 2, has_vnni);
            else if (count <= 4) byte_tile(w, pass, class, vector, entries, count, 4, 2, has_vnni);
            else byte_tile(w, pass, class, vector, entries, count, rows, 2, has_vnni);
        }
}

/* Tries each class on its list of entries, and empties the lists. */
static void try_listed(struct worker *w, enum pass pass) {
    for (int class = 0; class < w->teacher->classes; class++) {
        if (!w->contender_counts[class]) continue;
        await_class(w->teacher, class);
        if (runs_vnni()) try_class(w, pass, class, VNNI_ROWS, true);
        else try_class(w, pass, class, BYTE_ROWS, false);
        w->contender_counts[class] = 0;
    }
}

static void hold_trials(struct worker *w) {
    const int classes = w->teacher->classes;
    for (int entry = w->tried; entry < w->queued; entry++) {
        struct token *token = &w->queue[entry];
        if (!token->on_trial) continue;
        token->on_trial = round_to_bytes(w, entry);
        if (token->on_trial) {
            list_for_drawing(w, entry, token->label);
            continue;
        }
        token->contested = true;
        for (int at = entry * classes; at < (entry + 1) * classes; at++) w->standings[at] = w->standings[at] ? IN : OUT;
    }
    try_listed(w, LABELS);
    for (int entry = w->tried; entry < w->queued; entry++)
        for (int c = 0; w->queue[entry].on_trial && c < classes; c++) {
            w->contenders[c * QUEUE + w->contender_counts[c]] = entry;
            w->contender_counts[c] += w->standings[entry * classes + c] == ON_TRIAL;
        }
    try_listed(w, RIVALS);
}
