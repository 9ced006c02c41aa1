/* Close calls and extreme values, again in float64. So the result does not depend on the width or the order of sums. */

typedef double doubles __attribute__((vector_size(4 * LANES)));
typedef float few_floats __attribute__((vector_size(2 * LANES)));

/* Half a vector of floats, after `half` such halves. */
INLINE doubles load_doubles(const float *from, int half) {
#if defined(USE_AVX512)
    return _mm512_cvtps_pd(_mm256_loadu_ps(from + half * LANES / 2));
#elif defined(USE_AVX2)
    return _mm256_cvtps_pd(_mm_loadu_ps(from + half * LANES / 2));
#else
    few_floats values;
    memcpy(&values, from + half * LANES / 2, sizeof values);
    return __builtin_convertvector(values, doubles);
#endif
}

/* Of a[i] * b[i], or of their squares. */
INLINE double exact_sum(const float *a, const float *b, int64_t width, const bool squared) {
    doubles sums[2] = {0};
    for (int64_t at = 0; at < width; at += LANES)
        EACH(2) {
            doubles product = load_doubles(a + at, i) * load_doubles(b + at, i);
            sums[i] += squared ? product * product : product;
        }
    double sum = 0;
    for (int lane = 0; lane < LANES / 2; lane++) sum += sums[0][lane] + sums[1][lane];
    return sum;
}

INLINE bool fits_float32(double value) { return isfinite((float)value); }

/* One class's logit, less its mean, under one draw. The weight cache is too coarse, so the weights are drawn again. */
static double exact_deviation(struct worker *w, const struct token *token, int class, int draw, double spread) {
    const struct teacher *t = w->teacher;
    if (t->sample_logits) {
        floats normals[4];
        four_normals(t->seed, LOGIT_STREAM, token->place.voter, class / 4, draw, normals);
        return normals[class % 4][0] * spread;
    }
    float *row = w->redrawn;
    row_of_normals(t->seed, class, draw, t->hidden + 1, row);
    const float bias = row[t->hidden] * t->bias_sigma[class], *sigma = t->sigma + class * t->width;
    for (int64_t unit = 0, width = t->width; unit < width; unit += LANES) store(row + unit, load(row + unit) * load(sigma + unit));
    return exact_sum((const float *)token->row, row, t->width, false) + bias;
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

/* Corrects the entry's label and tags, wherever rounding leaves a doubt. False if a logit is not finite. */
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
        ints *tags = &w->leaders[entry * draw_vectors(t) + vector].classes[0];
        for (int lane = 0; lane < LANES; lane++) {
            double best = -INFINITY;
            for (int i = 0; close[lane] && i < count; i++) {
                const double logit = means[i] + exact_deviation(w, token, contenders[i], vector * LANES + lane, spreads[i]);
                if (!fits_float32(logit)) return false;
                if (logit > best) best = logit, (*tags)[lane] = contenders[i];
            }
        }
    }
    return true;
}
