/* Lays the teacher out for the kernel. */

#define TINY 0x1p-126f /* stands in for squares that underflowed */
#define TAME 0x1p30f   /* below it, no square or product overflows */
#define UNIT_ROUNDING 0x1p-24f
#define LARGEST_EPSILON 5.8f

enum { CLASS_TILE = 3 }; /* classes are padded to whole tiles of the screen */
/* Steps per sigma. |epsilon| < 5.8, so the weight cache fits in 16 bits, and the int8 cache stays within 6 to 122. */
enum { SHORT_STEPS = 5500, BYTE_STEPS = 10, BYTE_ZERO = 64 };
enum { NOT_DRAWN, BEING_DRAWN, DRAWN };

INLINE int draw_vectors(const struct teacher *t) { return (t->draws + LANES - 1) / LANES; }

INLINE int64_t panel_number(const struct teacher *t, int class, int vector) { return (int64_t)class * draw_vectors(t) + vector; }

INLINE uint32_t *short_panel(const struct teacher *t, int class, int vector) {
    return t->weight_cache + panel_number(t, class, vector) * (t->width / 2) * LANES;
}

INLINE uint32_t *byte_panel(const struct teacher *t, int class, int vector) {
    return t->int8_cache + panel_number(t, class, vector) * (t->width / 4) * LANES;
}

INLINE float *bias_panel(const struct teacher *t, int class, int vector) { return t->bias_cache + panel_number(t, class, vector) * LANES; }

INLINE bool has_tiles(const struct teacher *t) { return TILES && t->on_tiles; }

/* The screen multiplies bf16 features as they are, where they lie in whole vectors. */
INLINE bool screens_in_bfloat16(const struct problem *p) {
    return BF16_SCREEN && p->feature_type == BFLOAT16 && p->hidden_stride == 1 && p->hidden % (2 * LANES) == 0;
}

static size_t lay_out_teacher(struct teacher *t, char *base) {
    struct arena arena = {base, 0};
    size_t weights = round_up(t->classes, CLASS_TILE) * t->width;
    carve(&arena, sizeof *t);
    t->mu = carve(&arena, weights * sizeof(float));
    t->rho = carve(&arena, weights * sizeof(float));
    t->sigma = carve(&arena, weights * sizeof(float));
    t->variance = carve(&arena, weights * sizeof(float));
    t->coarse_mu = carve(&arena, BF16_SCREEN * weights * sizeof(uint16_t));
    t->tile_mu = carve(&arena, t->kernel->has_tiles * round_up(t->classes, LANES) * round_up(t->width, 2 * LANES) * sizeof(uint16_t));
    t->bias_mu = carve(&arena, t->classes * sizeof(float));
    t->bias_sigma = carve(&arena, t->classes * sizeof(float));
    t->panel_states = carve(&arena, t->classes * draw_vectors(t) * sizeof(atomic_int));
    size_t panels = t->sample_logits ? 0 : (size_t)t->classes * draw_vectors(t);
    t->weight_cache = carve(&arena, panels * t->width * LANES * sizeof(int16_t));
    t->bias_cache = carve(&arena, panels * sizeof(floats));
    t->int8_cache = carve(&arena, BYTE_SCREEN * panels * t->width * LANES);
    return arena.used;
}

static struct teacher *new_teacher(const struct kernel *kernel, const struct problem *p) {
    struct teacher shape = {.kernel = kernel, .hidden = p->hidden, .width = round_up(p->hidden, LANES),
                            .classes = p->classes, .draws = p->draws, .sample_logits = p->sample_logits};
    shape.bytes = lay_out_teacher(&shape, NULL);
    char *block = aligned_alloc(64, shape.bytes);
    if (!block) return NULL;
    lay_out_teacher(&shape, block);
    memset(block, 0, (char *)shape.weight_cache - block);
    for (int64_t i = 0; i < shape.classes * shape.width; i++) shape.rho[i] = -INFINITY; /* as sigma is 0 */
    return memcpy(block, &shape, sizeof shape);
}

/* The larger of two variances, or NaN if either is. Their bits order as they do, with NaN on top. */
INLINE float larger_variance(float a, float b) {
    union { float value; uint32_t bits; } x = {a}, y = {b};
    x.bits = x.bits > y.bits ? x.bits : y.bits;
    return x.value;
}

static void round_mu_to_bfloat16(struct teacher *t) {
    float largest = 0;
    for (int64_t start = 0; start < t->classes * t->width; start += t->width) {
        floats squared_error = {0};
        for (int64_t i = start; i < start + t->width; i += LANES) {
            floats exact = load(t->mu + i);
            halves rounded = __builtin_convertvector(((words)exact + 0x8000) >> 16, halves);
            memcpy(t->coarse_mu + i, &rounded, sizeof rounded);
            floats error = exact - widen_bfloat16(rounded);
            squared_error += error * error;
        }
        largest = larger_variance(largest, lane_sum(squared_error));
    }
    /* Cauchy-Schwarz bounds what rounding mu does to a mean. The pairs' own roundings are within error_per_norm. */
    t->coarse_error = sqrtf(largest + TINY * t->hidden);
}

static void lay_out_mu_for_tiles(struct teacher *t) {
    const int64_t pairs = t->width / 2, padded = round_up(pairs, LANES);
    for (int class = 0; class < t->classes; class++) {
        uint32_t *column = t->tile_mu + class / LANES * padded * LANES + class % LANES;
        const uint16_t *row = t->coarse_mu + class * t->width;
        for (int64_t pair = 0; pair < pairs; pair++) memcpy(column + pair * LANES, row + 2 * pair, sizeof *column);
    }
}

/* Sets how far float32 can move a logit, by the longest chain of roundings and Cauchy-Schwarz. */
static void bound_errors(const struct problem *p, struct teacher *t) {
    float largest_norm = 0, largest_bias = 0;
    for (int class = 0; class < t->classes; class++) {
        floats squares = {0};
        for (int64_t i = class * t->width; i < (class + 1) * t->width; i += LANES) squares += load(t->mu + i) * load(t->mu + i);
        largest_norm = larger_variance(largest_norm, lane_sum(squares));
        largest_bias = larger_variance(largest_bias, fabsf(t->bias_mu[class]));
    }
    const float mu_norm = sqrtf(largest_norm + TINY * t->hidden), root_of_hidden = sqrtf(t->hidden);
    const float sigma = sqrtf(t->largest_variance + TINY), bias_sigma = sqrtf(t->largest_bias_variance + TINY);
    const float of_means = (t->width / LANES + 12) * UNIT_ROUNDING;
    const float of_draws = 8 * UNIT_ROUNDING; /* their sums are in integers, and exact */
    /* A row of epsilon is longer than root_of_hidden + 8 less than once in 10^13. */
    const float per_sigma = t->sample_logits ? of_means * LARGEST_EPSILON : of_draws * (root_of_hidden + 8);
    const float underflow = 16 * sqrtf(TINY); /* of a spread, times more than the screen's width */
    const bool is_tame = mu_norm < TAME && sigma < TAME && largest_bias < TAME && bias_sigma < TAME;
    t->error_per_norm = of_means * mu_norm + per_sigma * sigma + underflow;
    t->least_error = of_means * largest_bias + fmaxf(of_means, of_draws) * LARGEST_EPSILON * bias_sigma;
    t->least_error += underflow * (root_of_hidden * (sigma + 1) + 1);
    /* Tiles round the features to 8 bits, and add up a whole row in turn. */
    if (has_tiles(t)) t->coarse_error += (mu_norm + t->coarse_error) * (0x1p-8f * !screens_in_bfloat16(p) + 2 * t->width * UNIT_ROUNDING);
    if (!is_tame) t->error_per_norm = 0, t->least_error = INFINITY;
}

/* log(1 + exp(x)), within a few roundings down to the smallest numbers. */
INLINE floats softplus(floats x) {
    const floats negative = (floats)((words)x | 0x80000000), zero = {0};
    const ints is_deep = negative < -80; /* where the result is subnormal, which only a last product can make */
    floats small = exp_of_negative(negative + CHOOSE(is_deep, zero + 32, zero));
    small = CHOOSE(is_deep, small * 1.26641655e-14f, small);
    /* log(1 + small) = 2 atanh(s), and 2 s = small - small * s. */
    const floats s = small / (2 + small), s2 = CHOOSE(s < 0x1p-20f, zero, s) * s;
    floats series = zero + 2.f / 15;
    UNROLL for (int odd = 13; odd > 1; odd -= 2) series = series * s2 + 2.f / odd;
    return larger(zero, x) + (small - CHOOSE(s < 0x1p-30f, zero, s) * (small - s2 * series));
}

static void forget_class(struct teacher *t, int class) {
    for (int vector = 0; vector < draw_vectors(t); vector++)
        atomic_store_explicit(&t->panel_states[class * draw_vectors(t) + vector], NOT_DRAWN, memory_order_relaxed);
}

static struct teacher *prepare(const struct kernel *kernel, const struct problem *p, struct teacher *t) {
    if (!t || t->kernel != kernel || t->hidden != p->hidden || t->classes != p->classes || t->draws != p->draws ||
        t->sample_logits != p->sample_logits) {
        free(t);
        if (!(t = new_teacher(kernel, p))) return NULL;
    }
    size_t row_bytes = p->hidden * sizeof(float);
    float largest = 0, largest_bias = 0;
    for (int class = 0; class < p->classes; class++) {
        const int64_t row = class * t->width;
        const float bias_sigma = p->bias_rho ? softplus((floats){0} + p->bias_rho[class])[0] : 0;
        /* Values are compared, not addresses: an optimiser changes rho in place. */
        const bool is_new = memcmp(t->rho + row, p->rho + class * p->hidden, row_bytes);
        if (is_new || t->seed != p->seed || t->bias_sigma[class] != bias_sigma) forget_class(t, class);
        /* A write would take the lines from the other threads' caches. */
        if (memcmp(t->mu + row, p->mu + class * p->hidden, row_bytes)) memcpy(t->mu + row, p->mu + class * p->hidden, row_bytes);
        if (is_new) memcpy(t->rho + row, p->rho + class * p->hidden, row_bytes);
        for (int64_t i = row; is_new && i < row + t->width; i += LANES) store(t->sigma + i, softplus(load(t->rho + i)));
        t->bias_mu[class] = p->bias_mu ? p->bias_mu[class] : 0;
        t->bias_sigma[class] = bias_sigma;
        largest_bias = larger_variance(largest_bias, bias_sigma * bias_sigma);
    }
    words largest_bits = {0};
    for (int64_t i = 0; i < p->classes * t->width; i += LANES) {
        floats variance = load(t->sigma + i) * load(t->sigma + i);
        store(t->variance + i, variance);
        largest_bits = CHOOSE((words)variance > largest_bits, (words)variance, largest_bits);
    }
    for (int lane = 0; lane < LANES; lane++) largest = larger_variance(largest, ((floats)largest_bits)[lane]);
    int uneven = 0;
    for (int64_t row = 0; row < p->classes * t->width; row += t->width)
        for (int64_t i = row; i < row + p->hidden; i++) uneven |= !(t->variance[i] > 0.9f * largest);
    t->even_variance = !uneven;
    const float largest_sigma = sqrtf(largest + TINY);
    if (largest_sigma != t->largest_sigma)
        for (int class = 0; class < p->classes; class++) forget_class(t, class);
    t->largest_sigma = largest_sigma;
    t->seed = p->seed;
    t->largest_variance = largest;
    t->largest_bias_variance = largest_bias;
    /* With few classes the screen waits for memory, and rounding the features costs what the tiles save. */
    const bool screens = isfinite(p->screen_width);
    t->on_tiles = screens && kernel->has_tiles && (screens_in_bfloat16(p) || p->classes > 12);
    t->is_coarse = screens && (has_tiles(t) || screens_in_bfloat16(p));
    t->coarse_error = 0;
    if (t->is_coarse) round_mu_to_bfloat16(t);
    if (has_tiles(t)) lay_out_mu_for_tiles(t);
    bound_errors(p, t);
    return t;
}
