/* The draws, for the tokens that the screen left and only for the classes that might win them. Lanes are draws. */

#define TINY 0x1p-126f /* stands in for squares that underflowed */

/* Classes must come in rising order, so that ties go to the lowest. */
INLINE void offer(struct worker *w, int entry, int vector, int class, floats logits) {
    int at = entry * draw_vectors(w->teacher) + vector;
    ints wins = logits > w->best_logits[at];
    w->best_logits[at] = CHOOSE(wins, logits, w->best_logits[at]);
    w->best_classes[at] = CHOOSE(wins, (ints){0} + class, w->best_classes[at]);
    ints is_a_draw = (ints)lane_numbers() < w->teacher->draws - vector * LANES;
    w->poison[entry] += (floats)((ints)logits & is_a_draw) * 0;
}

/* Exact means and spreads for the queue. The screen left its means, unless it took them in bf16. */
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
        class_products(SQUARED, rows, t->variance, t->classes, 4 * t->width, nothing, w->per_class);
        for (int i = 0; i < count; i++)
            for (int c = 0; c < t->classes; c++)
                w->spreads[(first + i) * t->classes + c] = w->per_class[c][i] + t->bias_sigma[c] * t->bias_sigma[c];
    }
    for (int i = 0; i < w->queued * t->classes; i++) w->spreads[i] = sqrtf(w->spreads[i]);
}

/* Sets the entry's label, and lists the classes within the screen's width of it. Returns how many there are. */
static int find_contenders(struct worker *w, int entry, uint16_t *contenders) {
    const struct teacher *t = w->teacher;
    const float *mean = w->means + entry * t->classes, *spread = w->spreads + entry * t->classes;
    struct token *token = &w->queue[entry];
    int label = 0, count = 0;
    float best = mean[0];
    bool broken = false;
    for (int c = 0; c < t->classes; c++) {
        label = mean[c] > best ? c : label;
        best = mean[c] > best ? mean[c] : best;
        broken |= !isfinite(mean[c]);
    }
    token->label = label;
    token->broken = broken;
    if (broken) return 0;
    float squared_width = w->problem->screen_width * w->problem->screen_width;
    float shared = spread[label] * spread[label] + TINY * (1 + 2 * t->hidden * t->largest_variance);
    for (int c = 0; c < t->classes; c++) {
        float lead = best - mean[c];
        contenders[count] = c;
        count += !(lead * lead > squared_width * (shared + spread[c] * spread[c])); /* NaN contends, and is caught */
    }
    return count;
}

/* `rows` tokens by `vectors` vectors of draws, in registers. Entries from `count` on are padding. */
INLINE void draw_tile(struct worker *w, int class, int vector, const uint8_t *entries, int count, const int rows,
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

static void draw_class(struct worker *w, int class) {
    const int vectors = draw_vectors(w->teacher), total = w->contender_counts[class];
    for (int vector = 0; vector < vectors; vector += 2)
        for (int first = 0; first < total; first += DRAW_ROWS) {
            const uint8_t *entries = w->contenders + class * QUEUE + first;
            int count = total - first;
            if (vector + 1 == vectors) draw_tile(w, class, vector, entries, count, DRAW_ROWS, 1);
            else if (count <= 4) draw_tile(w, class, vector, entries, count, 4, 2);
            else draw_tile(w, class, vector, entries, count, DRAW_ROWS, 2);
        }
}

static void draw_weights(struct worker *w) {
    /* Threads that need the same classes share the work of drawing them. */
    for (int class = 0; class < w->teacher->classes; class++)
        if (w->contender_counts[class]) draw_class_once(w->teacher, class);
    for (int class = 0; class < w->teacher->classes; class++)
        if (w->contender_counts[class]) {
            await_class(w->teacher, class);
            draw_class(w, class);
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

static void empty_queue(struct worker *w) {
    const struct problem *p = w->problem;
    const int vectors = draw_vectors(w->teacher);
    measure_queue(w);
    memset(w->contender_counts, 0, p->classes);
    for (int entry = 0; entry < w->queued; entry++) {
        uint16_t contenders[MAX_CLASSES];
        int count = find_contenders(w, entry, contenders);
        w->poison[entry] = (floats){0};
        for (int at = entry * vectors; at < (entry + 1) * vectors; at++) {
            w->best_logits[at] = (floats){0} - INFINITY;
            w->best_classes[at] = (ints){0} + w->queue[entry].label;
        }
        if (count < 2) continue;
        if (p->sample_logits) draw_logits(w, entry, contenders, count);
        else for (int i = 0; i < count; i++) w->contenders[contenders[i] * QUEUE + w->contender_counts[contenders[i]]++] = entry;
    }
    if (!p->sample_logits) draw_weights(w);

    for (int entry = 0; entry < w->queued; entry++) {
        const struct token *token = &w->queue[entry];
        floats4 poison = fold_to_four(w->poison[entry]);
        if (token->broken || poison[0] + poison[1] + poison[2] + poison[3] != 0) write_token(p, token->place, 0, 1, true);
        else tally_token(w, token, (const int32_t *)(w->best_classes + entry * vectors));
    }
    w->queued = 0;
}
