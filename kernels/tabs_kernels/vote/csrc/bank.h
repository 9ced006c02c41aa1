/* The bank of sigma * epsilon. A panel is one class under one vector of draws, and is drawn when first needed. */

enum { UNITS_AT_ONCE = 64 };

INLINE void to_radius(words *bits) { *bits = (words)radius_of(*bits); }

/* The number of steps, rounded, in byte `place` of each word. Adding 2^23 leaves it in the low bits, and a shift
   drops the exponent. */
INLINE words as_byte(floats deviation, float per_step, const int place) {
    const words bits = (words)(deviation * per_step + (0x1p23f + BYTE_ZERO));
    return place ? bits << 8 * place : bits & 0x7F;
}

/* In passes, whose turns are short enough for the processor to overlap several. The bias is unit number `hidden`. */
static void draw_panel(struct teacher *t, int class, int vector) {
    const float *sigma = t->sigma + class * t->width;
    const int64_t hidden = t->hidden;
    const uint64_t seed = t->seed;
    const float per_step = 1 / t->byte_step;
    float *panel = bank_panel(t, class, vector);
    uint32_t *bytes = byte_panel(t, class, vector);
    for (int64_t start = 0; start <= hidden; start += UNITS_AT_ONCE) {
        const int units = hidden + 1 - start < UNITS_AT_ONCE ? hidden + 1 - start : UNITS_AT_ONCE;
        words bits[UNITS_AT_ONCE];
        for (int at = 0; at < units; at += 4 * MOST_GROUPS) {
            random_bits(seed, WEIGHT_STREAM, class, (start + at) / 4, MOST_GROUPS, vector * LANES, bits + at);
            /* The last turn's radii, so that the divider works beside the multipliers. */
            if (at) EACH(2 * MOST_GROUPS) to_radius(&bits[at - 4 * MOST_GROUPS + 2 * i]);
        }
        EACH(2 * MOST_GROUPS) to_radius(&bits[round_up(units, 4 * MOST_GROUPS) - 4 * MOST_GROUPS + 2 * i]);
        for (int at = 0; at < units; at += 4) {
            const int64_t first = start + at;
            floats normals[4];
            EACH(2) turn((floats)bits[at + 2 * i], bits[at + 2 * i + 1], normals + 2 * i);
            words packed = {0};
            EACH(4) {
                if (first + i == hidden) store(panel + hidden * LANES, normals[i] * t->bias_sigma[class]);
                if (first + i >= hidden) continue;
                floats deviation = normals[i] * sigma[first + i];
                store(panel + (first + i) * LANES, deviation);
                packed |= as_byte(deviation, per_step, i);
            }
            if (BYTE_SCREEN && first < hidden) store(bytes + first / 4 * LANES, (floats)packed);
        }
    }
}

/* Draws the panels of the wanted classes that no thread has begun, so threads that want the same ones share the work.
   Every other thread goes backwards, so that a panel tends to stay in one core's cache from call to call. */
static void draw_wanted(struct teacher *t, const uint8_t *wanted, int thread) {
    const int vectors = draw_vectors(t), panels = t->classes * vectors;
    for (int step = 0; step < panels; step++) {
        int panel = thread % 2 ? panels - 1 - step : step, state = NOT_DRAWN;
        if (!wanted[panel / vectors] || atomic_load(&t->bank_states[panel]) != state) continue;
        if (!atomic_compare_exchange_strong(&t->bank_states[panel], &state, BEING_DRAWN)) continue;
        draw_panel(t, panel / vectors, panel % vectors);
        atomic_store(&t->bank_states[panel], DRAWN);
    }
}

static void await_class(struct teacher *t, int class) {
    for (int panel = class * draw_vectors(t); panel < (class + 1) * draw_vectors(t); panel++)
        while (atomic_load(&t->bank_states[panel]) != DRAWN) sched_yield();
}
