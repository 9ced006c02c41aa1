/* What happens to the tokens that the screen left: each class's spread, trials in int8, then the draws in 16 bits. */

/* Float32 means for the untried, and spreads that are as exact or bounded closely. The screen left its means, unless it
   took them in bf16. */
static void measure_untried(struct worker *w) {
    const struct teacher *t = w->teacher;
    const int64_t bytes = 4 * t->width, turns = product_turns(t->classes, bytes);
    for (int first = w->tried; first < w->queued; first += GROUP) {
        int count = w->queued - first < GROUP ? w->queued - first : GROUP;
        const char *rows[GROUP];
        for (int i = 0; i < GROUP; i++) rows[i] = w->queue[first + (i < count ? i : 0)].row;
        if (w->is_coarse) {
            class_products(PLAIN, rows, t->mu, t->classes, bytes, spare_lookahead(&w->stream, turns, 32), w->per_class);
            for (int i = 0; i < count; i++)
                for (int c = 0; c < t->classes; c++)
                    w->means[(first + i) * t->classes + c] = w->per_class[c][i] + t->bias_mu[c];
        }
        if (t->even_variance && !t->sample_logits) {
            floats4 norms = {0};
            for (int i = 0; i < count; i++) norms[i] = w->queue[first + i].norm;
            for (int c = 0; c < t->classes; c++) w->per_class[c] = norms * norms * t->largest_variance;
        } else {
            class_products(SQUARED, rows, t->variance, t->classes, bytes, spare_lookahead(&w->stream, turns, 32), w->per_class);
        }
        for (int i = 0; i < count; i++)
            for (int c = 0; c < t->classes; c++)
                w->spreads[(first + i) * t->classes + c] = w->per_class[c][i] + t->bias_sigma[c] * t->bias_sigma[c];
    }
    for (int i = w->tried * t->classes; i < w->queued * t->classes; i++) w->spreads[i] = sqrtf(w->spreads[i]);
}

/* Sets the entry's label, and each class's standing by its distance from the label in standard deviations. */
static void rank_classes(struct worker *w, int entry, float trial_width, uint8_t *restrict wanted) {
    const int classes = w->teacher->classes;
    const float *mean = w->means + entry * classes, *spread = w->spreads + entry * classes;
    uint8_t *restrict standing = w->standings + entry * classes;
    struct token *token = &w->queue[entry];
    int label = 0, on_trial = 0, close = 0, in = 0;
    float best = mean[0];
    for (int c = 0; c < classes; c++) {
        label = mean[c] > best ? c : label;
        best = mean[c] > best ? mean[c] : best;
    }
    const float width = w->problem->screen_width, shared = spread[label] * spread[label], least = best - 2 * token->error;
    for (int c = 0; c < classes; c++) { /* an infinite error leaves every class in */
        const float lead = least - mean[c], variance = shared + spread[c] * spread[c], squared = lead > 0 ? lead * lead : 0;
        standing[c] = IN - (squared > trial_width * trial_width * variance) - (squared > width * width * variance);
        on_trial |= standing[c] == ON_TRIAL, in += standing[c] == IN, close += !(lead > 0);
    }
    token->label = label, token->label_is_close = close > 1, token->on_trial = on_trial, token->contested = in > 1;
    if (on_trial || in > 1) for (int c = 0; c < classes; c++) wanted[c] |= standing[c];
}

static void move_entry(struct worker *w, int from, int to) {
    const int64_t classes = w->teacher->classes, width = w->teacher->width;
    w->queue[to] = w->queue[from];
    memcpy(w->means + to * classes, w->means + from * classes, classes * sizeof(float));
    memcpy(w->spreads + to * classes, w->spreads + from * classes, classes * sizeof(float));
    memcpy(w->standings + to * classes, w->standings + from * classes, classes);
    if (!reads_in_place(w->problem)) w->queue[to].row = memcpy(w->queue_rows + to * width, w->queue[from].row, width * sizeof(float));
}

/* Settles the untried tokens that no class contests, and moves the others up to the tried. */
static void try_queue(struct worker *w) {
    const struct problem *p = w->problem;
    const bool tries_bytes = BYTE_SCREEN && !p->sample_logits && isfinite(p->screen_width);
    /* A class nearer than this will probably come close in some draw, and a trial would be wasted. */
    const float trial_width = tries_bytes ? 0.8f * sqrtf(2 * logf(p->draws + 1)) + 0.2f : p->screen_width;
    uint8_t wanted[MAX_CLASSES];
    memset(wanted, 0, p->classes);
    measure_untried(w);
    for (int entry = w->tried; entry < w->queued; entry++) rank_classes(w, entry, trial_width, wanted);
    if (!p->sample_logits) draw_wanted(w->teacher, wanted, w->thread);
    if (tries_bytes) hold_trials(w);
    w->is_coarse = w->teacher->is_coarse && 2 * (w->queued - w->tried) <= w->screened_since_trials;
    for (int entry = w->tried; entry < w->queued; entry++) {
        const struct token *token = &w->queue[entry];
        if (!token->contested) write_token(p, token->place, token->label, 1, false);
        else if (w->tried++ != entry) move_entry(w, entry, w->tried - 1);
    }
    w->queued = w->tried;
    w->screened_since_trials = 0;
}

INLINE int list_contenders(const struct worker *w, int entry, uint16_t *contenders) {
    int count = 0;
    for (int c = 0, classes = w->teacher->classes; c < classes; c++) {
        contenders[count] = c;
        count += w->standings[entry * classes + c] == IN;
    }
    return count;
}

/* Every queued token must have been tried. */
static void empty_queue(struct worker *w) {
    const int vectors = draw_vectors(w->teacher);
    const floats nothing = (floats){0} - INFINITY;
    uint16_t contenders[MAX_CLASSES];
    int32_t tags[MAX_DRAWS];
    for (int entry = 0; entry < w->queued; entry++) {
        for (int at = entry * vectors; at < (entry + 1) * vectors; at++) { /* a struct's literal becomes a slow memset */
            EACH(3) w->leaders[at].logits[i] = nothing;
            EACH(2) w->leaders[at].classes[i] = (ints){0};
        }
        if (isinf(w->queue[entry].error)) continue;
        const int count = list_contenders(w, entry, contenders);
        if (w->problem->sample_logits) {
            draw_logits(w, entry, contenders, count);
            continue;
        }
        round_to_shorts(w, entry);
        for (int i = 0; i < count; i++) list_for_drawing(w, entry, contenders[i]);
    }
    draw_weights(w);

    for (int entry = 0; entry < w->queued; entry++) {
        bool is_close = w->queue[entry].label_is_close;
        for (int vector = 0; vector < vectors; vector++) is_close |= any_lane(close_draws(w, entry, vector, 1));
        if (is_close && !settle_close_calls(w, entry, contenders, list_contenders(w, entry, contenders))) {
            write_token(w->problem, w->queue[entry].place, 0, 1, true);
            continue;
        }
        for (int vector = 0; vector < vectors; vector++) store(tags + vector * LANES, (floats)w->leaders[entry * vectors + vector].classes[0]);
        tally_token(w, &w->queue[entry], tags);
    }
    w->tried = w->queued = 0;
}

/* Makes room for the next group. Where few tokens are unsure, they are tried early, while their rows are still in the cache
   and the lookahead has somewhere to go. */
INLINE void tend_queue(struct worker *w) {
    enum { FEWEST_TO_TRY = 24, BYTES_BETWEEN_TRIALS = 1 << 20 };
    const int untried = w->queued - w->tried;
    const bool is_due = untried >= FEWEST_TO_TRY && w->screened_since_trials * w->teacher->width * 4 >= BYTES_BETWEEN_TRIALS;
    if (!is_due && untried + group_size(w) <= MOST_UNTRIED) return;
    try_queue(w);
    if (w->tried > MOST_TRIED) empty_queue(w);
}
