/* Most classes inside the first screen's width still lose every draw by a distance, which bytes are enough to show. */

enum pass {
    LABELS, /* sets the ceilings */
    RIVALS, /* lets in each class that reaches one */
};

/* Rounds the entry's features to bytes. False if a product could not be trusted.

   Over the draws, a byte product errs by two sub-Gaussian terms: the features' rounding times the weights' noise, and
   the rounded features times the weights' rounding. The margin is screen_width + 1 of their scale, so this screen errs
   less often than the first. The product's own scale is at most LONGEST * (BYTE_STEPS + 1/2), and 16 bits hold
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
    float scale = step * t->largest_sigma / BYTE_STEPS, norm = sqrtf(lane_sum(length));
    float per_logit = scale * (BYTE_STEPS * sqrtf(lane_sum(error)) + norm / 2);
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
    floats logits = product * row->scale + load(bias_panel(t, class, vector)) + w->means[at];
    floats *ceiling = &w->ceilings[entry * draw_vectors(t) + vector];
    if (pass == LABELS) *ceiling = logits - row->margin;
    else if (any_lane(~(logits < *ceiling) & real_draws(t, vector))) w->standings[at] = IN, w->queue[entry].contested = true;
}

/* Tries each class on its list of entries, and empties the lists. */
static void try_listed(struct worker *w, enum pass pass) {
    const int vectors = draw_vectors(w->teacher);
    words products[QUEUE + DRAW_ROWS][2];
    for (int class = 0; class < w->teacher->classes; w->contender_counts[class++] = 0)
        for (int vector = 0; vector < vectors && w->contender_counts[class]; vector += 2) {
            integer_products(w, BYTES, class, vector, products);
            for (int at = 0; at < w->contender_counts[class]; at++)
                EACH(2) if (vector + i < vectors) judge_trial(w, pass, w->contenders[class * QUEUE + at], class, vector + i, products[at][i]);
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
