/* The weight cache of sigma * epsilon. A panel is one class under one vector of draws, and is drawn when first needed. */

enum { UNITS_AT_ONCE = 64 };

INLINE void to_radius(words *bits) { *bits = (words)radius_of(*bits); }

#define LARGE_BITS 0x4B400000u /* of 0x1.8p23f */

/* LARGE_BITS plus `zero` plus the number of steps, rounded. */
INLINE words in_steps(floats deviation, float per_step, int zero) { return (words)(deviation * per_step + (0x1.8p23f + zero)); }

/* In passes, whose turns are short enough for the processor to overlap several. The bias is unit number `hidden`. */
static void draw_panel(struct teacher *t, int class, int vector) {
    const float *sigma = t->sigma + class * t->width;
    const int64_t hidden = t->hidden;
    const uint64_t seed = t->seed;
    const float per_short = SHORT_STEPS / t->largest_sigma, per_byte = BYTE_STEPS / t->largest_sigma;
    const words draws = lane_numbers() + (uint32_t)vector * LANES;
    uint32_t *shorts = short_panel(t, class, vector), *bytes = byte_panel(t, class, vector);
    for (int64_t start = 0; start <= hidden; start += UNITS_AT_ONCE) {
        const int units = hidden + 1 - start < UNITS_AT_ONCE ? hidden + 1 - start : UNITS_AT_ONCE;
        words bits[UNITS_AT_ONCE];
        for (int at = 0; at < units; at += 4 * MOST_GROUPS) {
            random_bits(seed, WEIGHT_STREAM, class, (words){0} + (uint32_t)((start + at) / 4), draws, MOST_GROUPS, 1, bits + at);
            /* The last turn's radii, so that the divider works beside the multipliers. */
            if (at) EACH(2 * MOST_GROUPS) to_radius(&bits[at - 4 * MOST_GROUPS + 2 * i]);
        }
        EACH(2 * MOST_GROUPS) to_radius(&bits[round_up(units, 4 * MOST_GROUPS) - 4 * MOST_GROUPS + 2 * i]);
        for (int at = 0; at < units; at += 4) {
            const int64_t first = start + at;
            floats normals[4];
            EACH(2) turn((floats)bits[at + 2 * i], bits[at + 2 * i + 1], normals + 2 * i);
            EACH(4) if (first + i == hidden) store(bias_panel(t, class, vector), normals[i] * t->bias_sigma[class]);
            if (first >= hidden) break;
            words narrow[4], packed = (words){0} - (LARGE_BITS + (LARGE_BITS << 8));
            EACH(4) {
                const floats deviation = normals[i] * sigma[first + i];
                narrow[i] = in_steps(deviation, per_short, 0);
                packed += in_steps(deviation, per_byte, BYTE_ZERO) << 8 * i;
            }
            EACH(2) store(shorts + (first / 2 + i) * LANES, (floats)((narrow[2 * i] & 0xFFFF) | narrow[2 * i + 1] << 16));
            if (BYTE_SCREEN) store(bytes + first / 4 * LANES, (floats)packed);
        }
    }
}

/* Draws the panels of the wanted classes that no thread has begun, so threads that want the same ones share the work.
   Every other thread goes backwards, so that a panel tends to stay in one core's cache from call to call. */
static void draw_wanted(struct teacher *t, const uint8_t *wanted, int thread) {
    const int vectors = draw_vectors(t), panels = t->classes * vectors;
    for (int step = 0; step < panels; step++) {
        int panel = thread % 2 ? panels - 1 - step : step, state = NOT_DRAWN;
        if (!wanted[panel / vectors] || atomic_load(&t->panel_states[panel]) != state) continue;
        if (!atomic_compare_exchange_strong(&t->panel_states[panel], &state, BEING_DRAWN)) continue;
        draw_panel(t, panel / vectors, panel % vectors);
        atomic_store(&t->panel_states[panel], DRAWN);
    }
}

static void await_class(struct teacher *t, int class) {
    for (int panel = class * draw_vectors(t); panel < (class + 1) * draw_vectors(t); panel++)
        while (atomic_load(&t->panel_states[panel]) != DRAWN) sched_yield();
}
