/* Lays the teacher out for the kernel, and draws its bank of weights. */

#define TINY 0x1p-126f /* stands in for squares that underflowed */

enum { CLASS_TILE = 3 }; /* classes are padded to whole tiles of the screen */
enum { BYTE_ZERO = 64, STEPS_PER_SIGMA = 10 }; /* |epsilon| < 5.8, so the byte bank stays within 6 to 122 */
enum { NOT_DRAWN, BEING_DRAWN, DRAWN };

INLINE int draw_vectors(const struct teacher *t) { return (t->draws + LANES - 1) / LANES; }

/* [width + 1, LANES] */
INLINE float *bank_panel(const struct teacher *t, int class, int vector) {
    return t->bank + ((int64_t)class * draw_vectors(t) + vector) * (t->width + 1) * LANES;
}

INLINE uint32_t *byte_panel(const struct teacher *t, int class, int vector) {
    return t->byte_bank + ((int64_t)class * draw_vectors(t) + vector) * (t->width / 4) * LANES;
}

/* The screen multiplies bf16 features as they are, where they lie in whole vectors. */
INLINE bool screens_in_bfloat16(const struct problem *p) {
    return BF16_SCREEN && p->feature_type == BFLOAT16 && p->hidden_stride == 1 && p->hidden % (2 * LANES) == 0;
}

static size_t lay_out_teacher(struct teacher *t, char *base) {
    struct arena arena = {base, 0};
    size_t weights = round_up(t->classes, CLASS_TILE) * t->width;
    carve(&arena, sizeof *t);
    t->mu = carve(&arena, weights * sizeof(float));
    t->sigma = carve(&arena, weights * sizeof(float));
    t->variance = carve(&arena, weights * sizeof(float));
    t->coarse_mu = carve(&arena, BF16_SCREEN * weights * sizeof(uint16_t));
    t->bias_mu = carve(&arena, t->classes * sizeof(float));
    t->bias_sigma = carve(&arena, t->classes * sizeof(float));
    t->bank_states = carve(&arena, t->classes * sizeof(atomic_int));
    size_t panels = t->sample_logits ? 0 : (size_t)t->classes * draw_vectors(t);
    t->bank = carve(&arena, panels * (t->width + 1) * sizeof(floats));
    t->byte_bank = carve(&arena, BYTE_SCREEN * panels * t->width * LANES);
    return arena.used;
}

static struct teacher *new_teacher(const struct kernel *kernel, const struct problem *p) {
    struct teacher shape = {.kernel = kernel, .hidden = p->hidden, .width = round_up(p->hidden, LANES),
                            .classes = p->classes, .draws = p->draws, .sample_logits = p->sample_logits};
    shape.bytes = lay_out_teacher(&shape, NULL);
    char *block = aligned_alloc(64, shape.bytes);
    if (!block) return NULL;
    lay_out_teacher(&shape, block);
    memset(block, 0, (char *)shape.bank - block);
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
    t->coarse_error = sqrtf(largest);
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
        const float *sigma = p->sigma + class * p->hidden;
        float bias_sigma = p->bias_sigma ? p->bias_sigma[class] : 0;
        int64_t row = class * t->width;
        /* Values are compared, not addresses: an optimiser changes rho in place. */
        if (t->seed != p->seed || t->bias_sigma[class] != bias_sigma || memcmp(t->sigma + row, sigma, row_bytes))
            atomic_store(&t->bank_states[class], NOT_DRAWN);
        memcpy(t->mu + row, p->mu + class * p->hidden, row_bytes);
        memcpy(t->sigma + row, sigma, row_bytes);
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
    float byte_step = sqrtf(largest + TINY) / STEPS_PER_SIGMA;
    if (byte_step != t->byte_step)
        for (int class = 0; class < p->classes; class++) atomic_store(&t->bank_states[class], NOT_DRAWN);
    t->byte_step = byte_step;
    t->seed = p->seed;
    t->largest_variance = largest;
    t->largest_bias_variance = largest_bias;
    if (screens_in_bfloat16(p)) round_mu_to_bfloat16(t);
    return t;
}

/* Draws a class's weights, unless some thread has begun to. The bias's are the panel's row `hidden`. */
static void draw_class_once(struct teacher *t, int class) {
    int state = NOT_DRAWN;
    if (atomic_load(&t->bank_states[class]) != state) return;
    if (!atomic_compare_exchange_strong(&t->bank_states[class], &state, BEING_DRAWN)) return;
    const float *sigma = t->sigma + class * t->width;
    const int64_t hidden = t->hidden;
    const uint64_t seed = t->seed;
    const float per_step = 1 / t->byte_step;
    for (int vector = 0; vector < draw_vectors(t); vector++) {
        float *panel = bank_panel(t, class, vector);
        for (int64_t first = 0; first <= hidden; first += 4) {
            floats normals[4];
            four_normals(seed, WEIGHT_STREAM, class, first / 4, vector * LANES, normals);
            words bytes = {0};
            UNROLL for (int i = 0; i < 4; i++) {
                int64_t unit = first + i;
                if (unit == hidden) store(panel + unit * LANES, normals[i] * t->bias_sigma[class]);
                if (unit >= hidden) continue;
                floats deviation = normals[i] * sigma[unit];
                store(panel + unit * LANES, deviation);
                /* Adding 1.5 * 2^23 leaves the rounded number in the low bits. */
                bytes |= ((words)(deviation * per_step + (0x1.8p23f + BYTE_ZERO)) & 0x7F) << 8 * i;
            }
            if (BYTE_SCREEN && first < hidden) store(byte_panel(t, class, vector) + first / 4 * LANES, (floats)bytes);
        }
    }
    atomic_store(&t->bank_states[class], DRAWN);
}

static void await_class(struct teacher *t, int class) {
    while (atomic_load(&t->bank_states[class]) != DRAWN) sched_yield();
}
