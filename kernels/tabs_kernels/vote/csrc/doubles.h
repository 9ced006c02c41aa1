/* Close calls and extreme values, again in float64. So the result does not depend on the width or the order of sums. */

typedef double doubles __attribute__((vector_size(8 * LANES)));

/* Of a[i] * b[i], or of their squares. */
INLINE double exact_sum(const float *a, const float *b, int64_t width, const bool squared) {
    doubles sums = {0};
    for (int64_t at = 0; at < width; at += LANES) {
        doubles product = __builtin_convertvector(load(a + at), doubles) * __builtin_convertvector(load(b + at), doubles);
        sums += squared ? product * product : product;
    }
    double sum = 0;
    for (int lane = 0; lane < LANES; lane++) sum += sums[lane];
    return sum;
}

INLINE bool fits_float32(double value) { return isfinite((float)value); }

/* One class's logits, less their mean, under one vector of draws. */
static void exact_deviations(struct worker *w, const struct token *token, int class, int vector, double spread, doubles *out) {
    const struct teacher *t = w->teacher;
    if (t->sample_logits) {
        floats normals[4];
        four_normals(t->seed, LOGIT_STREAM, token->place.voter, class / 4, vector * LANES, normals);
        *out = __builtin_convertvector(normals[class % 4], doubles) * spread;
        return;
    }
    await_class(w->teacher, class);
    const float *h = (const float *)token->row, *panel = bank_panel(t, class, vector);
    doubles sums = __builtin_convertvector(load(panel + t->hidden * LANES), doubles);
    for (int64_t unit = 0; unit < t->hidden; unit++)
        sums += __builtin_convertvector(load(panel + unit * LANES), doubles) * (double)h[unit];
    *out = sums;
}

/* The draws in which the second (or third) logit may be the highest. */
INLINE ints close_draws(const struct worker *w, int entry, int vector, int place) {
    const floats *logits = w->leaders[entry * draw_vectors(w->teacher) + vector].logits;
    return ~(logits[0] - logits[place] > 2 * w->queue[entry].error) & real_draws(w->teacher, vector);
}

/* Where each close call is between two classes, leaves only those among the contenders. Returns how many are left. */
static int narrow_contenders(const struct worker *w, int entry, uint16_t *contenders, int count) {
    bool is_involved[MAX_CLASSES] = {0};
    if (w->queue[entry].label_is_close) return count;
    for (int vector = 0; vector < draw_vectors(w->teacher); vector++) {
        if (any_lane(close_draws(w, entry, vector, 2))) return count;
        const ints close = close_draws(w, entry, vector, 1), *classes = w->leaders[entry * draw_vectors(w->teacher) + vector].classes;
        for (int lane = 0; lane < LANES; lane++)
            if (close[lane]) is_involved[classes[0][lane]] = is_involved[classes[1][lane]] = true;
    }
    int left = 0;
    for (int i = 0; i < count; i++)
        if (is_involved[contenders[i]]) contenders[left++] = contenders[i];
    return left;
}

/* Corrects the entry's label and tags, wherever float32 leaves a doubt. False if a logit is not finite. */
static bool settle_close_calls(struct worker *w, int entry, uint16_t *contenders, int count) {
    const struct teacher *t = w->teacher;
    struct token *token = &w->queue[entry];
    const float *h = (const float *)token->row;
    double means[MAX_CLASSES], spreads[MAX_CLASSES], best_mean = -INFINITY;
    count = narrow_contenders(w, entry, contenders, count);
    for (int i = 0; i < count; i++) {
        const int class = contenders[i];
        const double bias_sigma = t->bias_sigma[class];
        means[i] = exact_sum(h, t->mu + class * t->width, t->width, false) + t->bias_mu[class];
        spreads[i] = t->sample_logits ? sqrt(exact_sum(h, t->sigma + class * t->width, t->width, true) + bias_sigma * bias_sigma) : 0;
        if (!fits_float32(means[i])) return false;
        if (token->label_is_close && means[i] > best_mean) best_mean = means[i], token->label = class;
    }
    for (int vector = 0; vector < draw_vectors(t); vector++) {
        const ints close = close_draws(w, entry, vector, 1);
        if (!any_lane(close)) continue;
        ints *tags = &w->leaders[entry * draw_vectors(t) + vector].classes[0];
        double best[LANES] = {0};
        for (int i = 0; i < count; i++) {
            doubles deviations;
            exact_deviations(w, token, contenders[i], vector, spreads[i], &deviations);
            for (int lane = 0; lane < LANES; lane++) {
                if (!close[lane]) continue;
                const double logit = means[i] + deviations[lane];
                if (!fits_float32(logit)) return false;
                if (!i || logit > best[lane]) best[lane] = logit, (*tags)[lane] = contenders[i];
            }
        }
    }
    return true;
}
