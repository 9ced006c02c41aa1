/* What happens to the tokens that the screen left: each class's spread, a second screen in bytes, then the float32 draws. */

/* Exact means for the queue, and spreads that are exact or bounded closely. The screen left its means, unless it took them in bf16. */
static void measure_queue(struct worker *w) {
    const struct teacher *t = w->teacher;
    const struct lookahead nothing = {(uintptr_t)w, 0};
    for (int first = 0; first < w->queued; first += GROUP) {
        int count = w->queued - first < GROUP ? w->queued - first : GROUP;
        const char *rows[GROUP];
        for (int i = 0; i < GROUP; i++) rows[i] = w->queue[first + (i < count ? i : 0)].row;
        if (screens_in_bfloat16(w->problem)) {
            class_products(PLAIN, rows, t->mu, t->classes, 4 * t->width, nothing, w->per_class);
            for (int i = 0; i < count; i++)
                for (int c = 0; c < t->classes; c++)
                    w->means[(first + i) * t->classes + c] = w->per_class[c][i] + t->bias_mu[c];
        }
        if (t->even_variance && !w->problem->sample_logits) {
            floats4 norms = {0};
            for (int i = 0; i < count; i++) norms[i] = w->queue[first + i].norm;
            for (int c = 0; c < t->classes; c++) w->per_class[c] = norms * norms * t->largest_variance;
        } else {
            class_products(SQUARED, rows, t->variance, t->classes, 4 * t->width, nothing, w->per_class);
        }
        for (int i = 0; i < count; i++)
            for (int c = 0; c < t->classes; c++)
                w->spreads[(first + i) * t->classes + c] = w->per_class[c][i] + t->bias_sigma[c] * t->bias_sigma[c];
    }
    for (int i = 0; i < w->queued * t->classes; i++) w->spreads[i] = sqrtf(w->spreads[i]);
}

/* Sets the entry's label, and each class's standing by its distance from the label in standard deviations. */
static void rank_classes(struct worker *w, int entry, float trial_width) {
    const struct teacher *t = w->teacher;
    const int classes = t->classes;
    const float *mean = w->means + entry * classes, *spread = w->spreads + entry * classes;
    uint8_t *restrict standing = w->standings + entry * classes;
    int label = 0, broken = 0, on_trial = 0;
    float best = mean[0];
    for (int c = 0; c < classes; c++) {
        label = mean[c] > best ? c : label;
        best = mean[c] > best ? mean[c] : best;
        broken |= !isfinite(mean[c]);
    }
    const float width = w->problem->screen_width;
    const float shared = spread[label] * spread[label] + TINY * (1 + 2 * t->hidden * t->largest_variance);
    for (int c = 0; c < classes; c++) { /* a NaN stays in, and is caught there */
        float squared_lead = (best - mean[c]) * (best - mean[c]), variance = shared + spread[c] * spread[c];
        standing[c] = IN - (squared_lead > trial_width * trial_width * variance) - (squared_lead > width * width * variance);
        on_trial |= standing[c] == ON_TRIAL;
    }
    w->queue[entry].label = label;
    w->queue[entry].broken = broken;
    w->queue[entry].on_trial = on_trial && !broken;
}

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
    if (!(step > 0x1p-40f && step < 0x1p40f)) return false;
    floats error = {0}, length = {0}, total = {0};
    int8_t *bytes = w->bytes + entry * t->width;
    for (int64_t unit = 0, width = t->width; unit < width; unit += LANES) {
        floats exact = load(h + unit) * per_step, rounded = round_to_whole(exact);
        rounded = smaller(larger(rounded, -limit), limit);
        store_bytes(bytes + unit, __builtin_convertvector(rounded, ints));
        error += (exact - rounded) * (exact - rounded);
        length += rounded * rounded;
        total += rounded;
    }
    float scale = step * t->byte_step, norm = sqrtf(lane_sum(length));
    float per_logit = scale * (STEPS_PER_SIGMA * sqrtf(lane_sum(error)) + norm / 2);
    float margin = (w->problem->screen_width + 1) * (float)M_SQRT2 * per_logit;
    w->byte_rows[entry] = (struct byte_row){scale, margin, BYTE_ZERO * (int32_t)lane_sum(total)};
    return norm <= LONGEST && isfinite(margin);
}

/* Most classes inside the first screen's width still lose every draw by a distance, which bytes are enough to show. */
static void screen_in_bytes(struct worker *w) {
    const int classes = w->teacher->classes;
    for (int entry = 0; entry < w->queued; entry++) {
        struct token *token = &w->queue[entry];
        if (!token->on_trial) continue;
        token->on_trial = round_to_bytes(w, entry);
        if (token->on_trial) list_for_drawing(w, entry, token->label);
        else for (int at = entry * classes; at < (entry + 1) * classes; at++) w->standings[at] = w->standings[at] ? IN : OUT;
    }
    draw_weights(w, LABELS_IN_BYTES);
    for (int entry = 0; entry < w->queued; entry++)
        for (int c = 0; w->queue[entry].on_trial && c < classes; c++)
            if (w->standings[entry * classes + c] == ON_TRIAL) list_for_drawing(w, entry, c);
    draw_weights(w, TRIALS_IN_BYTES);
}

static void start_draws(struct worker *w, int entry) {
    const int classes = w->teacher->classes, vectors = draw_vectors(w->teacher);
    uint16_t contenders[MAX_CLASSES];
    int count = 0;
    for (int c = 0; c < classes; c++) {
        contenders[count] = c;
        count += w->standings[entry * classes + c] == IN;
    }
    w->poison[entry] = (floats){0};
    for (int at = entry * vectors; at < (entry + 1) * vectors; at++) {
        w->best_logits[at] = (floats){0} - INFINITY;
        w->best_classes[at] = (ints){0} + w->queue[entry].label;
    }
    if (count < 2 || w->queue[entry].broken) return;
    if (w->problem->sample_logits) draw_logits(w, entry, contenders, count);
    else for (int i = 0; i < count; i++) list_for_drawing(w, entry, contenders[i]);
}

static void empty_queue(struct worker *w) {
    const struct problem *p = w->problem;
    const bool tries_bytes = BYTE_SCREEN && !p->sample_logits && isfinite(p->screen_width);
    /* A class nearer than this will probably come close in some draw, and a trial would be wasted. */
    const float trial_width = tries_bytes ? 0.8f * sqrtf(2 * logf(p->draws + 1)) + 0.2f : p->screen_width;
    measure_queue(w);
    memset(w->contender_counts, 0, p->classes);
    for (int entry = 0; entry < w->queued; entry++) rank_classes(w, entry, trial_width);
    if (tries_bytes) screen_in_bytes(w);
    for (int entry = 0; entry < w->queued; entry++) start_draws(w, entry);
    draw_weights(w, FLOATS);

    for (int entry = 0; entry < w->queued; entry++) {
        const struct token *token = &w->queue[entry];
        if (token->broken || lane_sum(w->poison[entry]) != 0) write_token(p, token->place, 0, 1, true);
        else tally_token(w, token, (const int32_t *)(w->best_classes + entry * draw_vectors(w->teacher)));
    }
    w->queued = 0;
}
