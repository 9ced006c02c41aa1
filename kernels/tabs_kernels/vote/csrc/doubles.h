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

INLINE bool has_close_draw(const struct worker *w, int entry, int vector) {
    const int at = entry * draw_vectors(w->teacher) + vector;
    return any_lane(~(w->best_logits[at] - w->second_logits[at] > 2 * w->queue[entry].error) & real_draws(w->teacher, vector));
}

/* Corrects the entry's label and tags, wherever float32 leaves a doubt. False if a logit is not finite. */
static bool settle_close_calls(struct worker *w, int entry, const uint16_t *contenders, int count) {
    const struct teacher *t = w->teacher;
    struct token *token = &w->queue[entry];
    const float *h = (const float *)token->row;
    double means[MAX_CLASSES], spreads[MAX_CLASSES], best_mean = -INFINITY;
    for (int i = 0; i < count; i++) {
        const int class = contenders[i];
        const double bias_sigma = t->bias_sigma[class];
        means[i] = exact_sum(h, t->mu + class * t->width, t->width, false) + t->bias_mu[class];
        spreads[i] = t->sample_logits ? sqrt(exact_sum(h, t->sigma + class * t->width, t->width, true) + bias_sigma * bias_sigma) : 0;
        if (!fits_float32(means[i])) return false;
        if (means[i] > best_mean) best_mean = means[i], token->label = class;
    }
    for (int vector = 0; vector < draw_vectors(t); vector++) {
        if (!has_close_draw(w, entry, vector)) continue;
        double best[LANES] = {0};
        for (int i = 0; i < count; i++) {
            doubles deviations;
            exact_deviations(w, token, contenders[i], vector, spreads[i], &deviations);
            for (int lane = 0; lane < LANES && vector * LANES + lane < t->draws; lane++) {
                const double logit = means[i] + deviations[lane];
                if (!fits_float32(logit)) return false;
                if (!i || logit > best[lane]) best[lane] = logit, w->best_classes[entry * draw_vectors(t) + vector][lane] = contenders[i];
            }
        }
    }
    return true;
}
