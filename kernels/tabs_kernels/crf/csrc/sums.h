/* Forward-backward. Scores stay in log space, but each step is a product with exp(transitions): K exponentials, not
   K * K. A tag whose sum comes out so small that terms may have underflowed is summed again in log space. */

#define SAFE_SUM 1e-20f

/* out = vector times a [tags, width] matrix */
INLINE void times_matrix(const struct tables *t, const float *vector, const float *matrix, float *out) {
    EACH_VECTOR(at, t) {
        floats sums[4] = {0};
        int row = 0;
        for (; row + 4 <= t->tags; row += 4)
            UNROLL for (int i = 0; i < 4; i++) sums[i] += vector[row + i] * load(matrix + (row + i) * t->width + at);
        for (; row < t->tags; row++) sums[0] += vector[row] * load(matrix + row * t->width + at);
        store(out + at, (sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
}

/* Turns scores into probabilities in place, and returns the log of their sum. */
INLINE float normalise(const struct tables *t, float *row) {
    float shift = shift_of(t, row);
    floats total = {0};
    EACH_VECTOR(at, t) {
        floats odds = exp_of_negative(load(row + at) - shift);
        store(row + at, odds);
        total += odds;
    }
    float sum = lane_sum(total), inverse = sum == 0 ? 0 : 1 / sum;
    EACH_VECTOR(at, t) store(row + at, load(row + at) * inverse);
    return shift + logf(sum);
}

/* Leaves P(tag before | tag `to`) in t->ratio, and returns the log-sum into `to`. */
INLINE float sum_in_log_space(struct tables *t, const float *alpha, int to) {
    for (int from = 0; from < t->width; from++) t->ratio[from] = from < t->tags ? alpha[from] + t->scores[from * t->width + to] : -INFINITY;
    return normalise(t, t->ratio);
}

INLINE bool has_small_sum(const struct tables *t, const float *sum) {
    ints small = {0};
    EACH_VECTOR(at, t) small |= ~(load(sum + at) >= SAFE_SUM) & ((ints)lane_numbers() < t->tags - at);
    return any_lane(small);
}

/* alphas[token] is kept with its best at 0. shares[token] is exp(alphas[token - 1]), and sums[token] that times odds. */
INLINE float forward_step(struct tables *t, int64_t token) {
    float *alpha = t->alphas + token * t->width, *share = t->shares + token * t->width, *sum = t->sums + token * t->width;
    pad_scores(t, t->here, t->crf->emissions + t->positions[token] * t->tags);
    if (token == 0) {
        EACH_VECTOR(at, t) store(alpha + at, load(t->start + at) + load(t->here + at));
    } else {
        const float *before = alpha - t->width;
        EACH_VECTOR(at, t) store(share + at, exp_of_negative(load(before + at)));
        times_matrix(t, share, t->odds, sum);
        EACH_VECTOR(at, t) {
            floats safe = larger(load(sum + at), (floats){0} + SAFE_SUM);
            store(alpha + at, scaled_log(safe, 0) + load(t->column_top + at) + load(t->here + at));
        }
        if (has_small_sum(t, sum))
            for (int to = 0; to < t->tags; to++)
                if (!(sum[to] >= SAFE_SUM)) alpha[to] = sum_in_log_space(t, before, to) + t->here[to];
    }
    float shift = shift_of(t, alpha);
    EACH_VECTOR(at, t) store(alpha + at, load(alpha + at) - shift);
    return shift;
}

/* From the marginals of this token, in t->here, to those of the one before. P(from, to) = share * odds * ratio. */
INLINE void backward_step(struct tables *t, int64_t token, float *per_transition) {
    const int tags = t->tags, width = t->width;
    const float *share = t->shares + token * width, *sum = t->sums + token * width;
    float *ratios = t->ratios + token * width;
    EACH_VECTOR(at, t) {
        floats ratio = CHOOSE(load(sum + at) >= SAFE_SUM, load(t->here + at) / load(sum + at), (floats){0});
        ratio = CHOOSE(ratio < 1e-30f, (floats){0}, ratio); /* subnormal products are slow */
        store(ratios + at, ratio);
    }
    times_matrix(t, ratios, t->odds_by_target, t->before);
    EACH_VECTOR(at, t) store(t->before + at, load(t->before + at) * load(share + at));
    for (int to = has_small_sum(t, sum) ? 0 : tags; to < tags; to++) {
        if (sum[to] >= SAFE_SUM || t->here[to] == 0) continue;
        sum_in_log_space(t, t->alphas + (token - 1) * width, to);
        for (int from = 0; from < tags; from++) {
            t->before[from] += t->here[to] * t->ratio[from];
            per_transition[from * tags + to] += t->here[to] * t->ratio[from];
        }
    }
    floats total = {0}; /* 1, but for rounding, which must not add up along the sentence */
    EACH_VECTOR(at, t) total += load(t->before + at);
    float mass = lane_sum(total), inverse = mass == 0 ? 0 : 1 / mass;
    EACH_VECTOR(at, t) store(t->here + at, load(t->before + at) * inverse);
}

/* Adds each transition's probability over the sentence: its odds times the sum of share * ratio. */
INLINE void add_pairs(const struct tables *t, int64_t tokens, float *per_transition) {
    const int tags = t->tags, width = t->width;
    for (int first = 0; first < tags; first += 4) /* a row's width is a multiple of 4 */
        EACH_VECTOR(at, t) {
            floats sums[4] = {0};
            for (int64_t token = 1; token < tokens; token++)
                UNROLL for (int i = 0; i < 4; i++) sums[i] += t->shares[token * width + first + i] * load(t->ratios + token * width + at);
            /* Lanes beyond the row add 0 to what follows it: two more rows, and so perhaps not a whole vector. */
            const ints is_tag = (ints)lane_numbers() < tags - at;
            UNROLL for (int i = 0; i < 4; i++) {
                if (first + i >= tags) break;
                float *row = per_transition + (first + i) * tags + at;
                const floats pairs = CHOOSE(is_tag, sums[i] * load(t->odds + (first + i) * width + at), (floats){0});
                if (3 * tags >= width) store(row, load(row) + pairs);
                else for (int to = 0; to < tags; to++) row[to] += pairs[to];
            }
        }
}

/* Returns the given path's score, and takes its counts off the gradients if there are any. */
INLINE double take_off_path(const struct tables *t, int64_t tokens, float *per_transition) {
    const struct crf *c = t->crf;
    double score = 0;
    int before = t->tags;
    for (int64_t token = 0; token < tokens; token++) {
        int tag = given_tag(t, token);
        int64_t at = t->positions[token] * t->tags + tag;
        score += (double)c->emissions[at] + (token ? c->transitions[before * t->tags + tag] : c->start[tag]);
        if (per_transition) c->per_position[at]--, per_transition[before * t->tags + tag]--;
        before = tag;
    }
    if (per_transition) per_transition[(t->tags + 1) * t->tags + before]--;
    return score + c->end[before];
}

INLINE void sum_with(struct tables *t, int64_t sentence) {
    const struct crf *c = t->crf;
    const int tags = t->tags, width = t->width;
    const size_t row_bytes = tags * sizeof(float);
    const int64_t tokens = find_tokens(t, sentence);
    float *per_transition = c->per_transition ? c->per_transition + sentence * (tags + 2) * tags : NULL;
    if (per_transition) memset(per_transition, 0, (tags + 2) * row_bytes);
    if (c->per_position) memset(c->per_position + sentence * c->length * tags, 0, c->length * row_bytes);
    c->value[sentence] = 0;
    if (!tokens) return;

    double value = 0;
    for (int64_t token = 0; token < tokens; token++) value += forward_step(t, token);
    EACH_VECTOR(at, t) store(t->here + at, load(t->alphas + (tokens - 1) * width + at) + load(t->end + at));
    value += normalise(t, t->here);

    if (per_transition) {
        memcpy(per_transition + (tags + 1) * tags, t->here, row_bytes);
        for (int64_t token = tokens - 1; token >= 0; token--) {
            memcpy(c->per_position + t->positions[token] * tags, t->here, row_bytes);
            if (token) backward_step(t, token, per_transition);
        }
        memcpy(per_transition + tags * tags, t->here, row_bytes);
        add_pairs(t, tokens, per_transition);
    }
    c->value[sentence] = value - (c->given ? take_off_path(t, tokens, per_transition) : 0);
}

/* A copy of the tables stays in registers, and where a row is one vector, the loops along it go. */
static void sum_sentence(const struct tables *shared, int64_t sentence) {
    struct tables t = *shared, narrow = *shared;
    narrow.width = LANES;
    if (t.width == LANES) sum_with(&narrow, sentence);
    else sum_with(&t, sentence);
}
