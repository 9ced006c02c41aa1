/* A linear layer in int8. Each output's weights and each row's values are rounded with a scale of their own, the values to
   254 steps. Without VNNI, products are summed eight at a time in 16 bits, since widening costs as much as multiplying.
   The weights' scale keeps such a sum in range for any values, so every instruction set gets the same sums. */

enum {
    PANEL_VECTORS = LANES == 16 ? 4 : 2,
    PANEL = PANEL_VECTORS * LANES, /* outputs. Their weights lie as [inputs / 4, PANEL, 4] */
    PANEL_ROWS = LANES == 16 ? 6 : 4,
    INT8_ROWS = 48,    /* to a task */
    INT8_BLOCK = 16,   /* inputs, which make two 16-bit sums: of the first two in each four, and of the others */
    MOST_STEPS = 124,  /* of one sign in such a sum. Rounding eight weights adds at most 4, and 128 × 255 < 2^15 */
};

struct int8_rows {
    uint8_t *bytes; /* [INT8_ROWS, inputs]: a value is scale × (byte - zero) */
    float scales[INT8_ROWS];
    int32_t zeros[INT8_ROWS];
};

/* 0 if all values are finite, and otherwise NaN. Added to a scale, it keeps rounding from hiding them. */
INLINE float nan_unless_finite(const float *values, int64_t count) {
    ints found = {0};
    for (int64_t at = 0; at < count; at += LANES) found |= ((words)load(values + at) & 0x7F800000) == 0x7F800000;
    return any_lane(found) ? NAN : 0;
}

/* The lowest and the highest of the values and 0. */
INLINE void find_range(const float *values, int64_t count, float *low, float *high) {
    floats lows = {0}, highs = {0};
    for (int64_t at = 0; at < count; at += LANES)
        lows = smaller(load(values + at), lows), highs = larger(load(values + at), highs);
    float lowest = 0, highest = 0;
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        lowest = lows[lane] < lowest ? lows[lane] : lowest;
        highest = highs[lane] > highest ? highs[lane] : highest;
    }
    *low = lowest, *high = highest;
}

/* The most that the weights of one sign add up to, in any 16-bit sum. */
INLINE float heaviest_sum(const float *weights, int64_t count) {
    floats4 most = {0};
    for (int64_t block = 0; block < count; block += INT8_BLOCK) {
        floats above = {0}, below = {0};
        UNROLL for (int at = 0; at < INT8_BLOCK; at += LANES) {
            floats x = load(weights + block + at);
            above += larger(x, (floats){0}), below -= smaller(x, (floats){0});
        }
        floats4 a = fold_to_four(above), b = fold_to_four(below);
        floats4 sums = (floats4){a[0], a[2], b[0], b[2]} + (floats4){a[1], a[3], b[1], b[3]};
        most = CHOOSE(sums > most, sums, most);
    }
    UNROLL for (int lane = 1; lane < 4; lane++) most[0] = most[lane] > most[0] ? most[lane] : most[0];
    return most[0];
}

INLINE ints nearest_steps(floats x, float per_step) { return (ints)((words)(x * per_step + 0x1.8p23f) - 0x4B400000); }

static bool round_weights_work(const void *call, atomic_llong *next_task) {
    const struct int8_linear r = *(const struct int8_linear *)call;
    for (int64_t first; (first = atomic_fetch_add(next_task, PANEL)) < r.outputs;)
        for (int64_t output = first; output < first + PANEL; output++) {
            const float *weights = r.weight + output * r.inputs;
            int8_t *column = r.weight_bytes + first * r.inputs + 4 * (output - first), bytes[LANES];
            float scale = fmaxf(heaviest_sum(weights, r.inputs) / MOST_STEPS, FLT_MIN);
            r.weight_scales[output] = scale + nan_unless_finite(weights, r.inputs);
            floats sums = {0};
            for (int64_t at = 0; at < r.inputs; at += LANES) {
                ints steps = nearest_steps(load(weights + at), 1 / scale);
                sums += __builtin_convertvector(steps, floats);
                store_bytes(bytes, steps);
                UNROLL for (int four = 0; four < LANES; four += 4) memcpy(column + (at + four) * PANEL, bytes + four, 4);
            }
            r.weight_sums[output] = lane_sum(sums);
        }
    return true;
}

INLINE void round_row(const float *values, int64_t inputs, struct int8_rows *rows, int row) {
    float low, high;
    find_range(values, inputs, &low, &high);
    float scale = fmaxf((high - low) / 254, FLT_MIN);
    rows->scales[row] = scale + nan_unless_finite(values, inputs);
    int32_t zero = rows->zeros[row] = lrintf(-low / scale);
    for (int64_t at = 0; at < inputs; at += LANES) {
        words steps = (words)nearest_steps(load(values + at), 1 / scale) + zero;
        store_bytes((int8_t *)rows->bytes + row * inputs + at, (ints)(steps << 24) >> 24);
    }
}

INLINE void int8_tile(const struct int8_linear *r, const struct int8_rows *rows, int first, int count, int64_t output,
                         float *result, bool has_vnni) {
    const int8_t *panel = r->weight_bytes + output * r->inputs;
    const uint8_t *bytes = rows->bytes + first * r->inputs;
    words sums[PANEL_ROWS][PANEL_VECTORS] = {0};
    /* The result's lines are often in another core's cache, and stores that wait for them would hold up the next tile. */
    UNROLL for (int row = 0; row < PANEL_ROWS; row++)
        UNROLL for (int at = 0; at < PANEL; at += 16) __builtin_prefetch(result + (first + row) * r->outputs + output + at, 1);
    for (int64_t block = 0; block < r->inputs; block += INT8_BLOCK) {
        shorts narrow[PANEL_ROWS][PANEL_VECTORS] = {0};
        UNROLL for (int at = 0; at < INT8_BLOCK; at += 4) {
            words weights[PANEL_VECTORS];
            UNROLL for (int v = 0; v < PANEL_VECTORS; v++) weights[v] = (words)load(panel + (block + at) * PANEL + 4 * v * LANES);
            UNROLL for (int row = 0; row < PANEL_ROWS; row++) {
                uint32_t four;
                memcpy(&four, bytes + row * r->inputs + block + at, 4);
                UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
                    if (has_vnni) {
                        sums[row][v] = add_four_byte_products(sums[row][v], (words){0} + four, weights[v]);
                        continue;
                    }
                    shorts sum = add_byte_products(narrow[row][v], (words){0} + four, weights[v]);
                    KEEP_IN_REGISTER(sum);
                    narrow[row][v] = sum;
                    if (at + 4 == INT8_BLOCK) sums[row][v] = add_short_products(sums[row][v], (words)sum, (words){0} + 0x10001, false);
                }
            }
        }
    }
    floats totals[PANEL_ROWS][PANEL_VECTORS]; /* indexed at run time, which would keep `sums` out of registers */
    UNROLL for (int row = 0; row < PANEL_ROWS; row++)
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) totals[row][v] = __builtin_convertvector((ints)sums[row][v], floats);
    for (int row = 0; row < PANEL_ROWS && first + row < count; row++)
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
            int64_t at = output + v * LANES;
            floats steps = totals[row][v] - (float)rows->zeros[first + row] * load(r->weight_sums + at);
            floats x = steps * rows->scales[first + row] * load(r->weight_scales + at) + load(r->bias + at);
            store(result + (first + row) * r->outputs + at, x);
        }
}

static bool int8_linear_work(const void *call, atomic_llong *next_task) {
    const struct int8_linear r = *(const struct int8_linear *)call;
    struct int8_rows rows = {.bytes = calloc(INT8_ROWS, r.inputs)};
    if (!rows.bytes) return false;
    for (int64_t first; (first = atomic_fetch_add(next_task, INT8_ROWS)) < r.rows;) {
        int count = r.rows - first < INT8_ROWS ? r.rows - first : INT8_ROWS;
        float *result = r.result + first * r.outputs;
        for (int row = 0; row < count; row++) round_row(r.values + (first + row) * r.inputs, r.inputs, &rows, row);
        for (int64_t output = 0; output < r.outputs; output += PANEL)
            for (int row = 0; row < count; row += PANEL_ROWS)
                if (runs_vnni()) int8_tile(&r, &rows, row, count, output, result, true);
                else int8_tile(&r, &rows, row, count, output, result, false);
    }
    free(rows.bytes);
    return true;
}
