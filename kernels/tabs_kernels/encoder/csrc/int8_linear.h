/* A linear layer in int8. Each output's weights and each row's values are rounded with a scale of their own, the values to
   254 steps. Without VNNI, products are summed eight at a time in 16 bits, since widening costs as much as multiplying.
   The weights' scale keeps such a sum in range for any values, so every instruction set gets the same sums.
   Rounding at random makes the result exact in the mean, which is what a backward pass needs. */

enum {
    PANEL_VECTORS = LANES == 16 ? 4 : 2,
    PANEL = PANEL_VECTORS * LANES, /* outputs. Their weights lie as [inputs / 4, PANEL, 4] */
    PANEL_ROWS = 6,
    INT8_ROWS = 48,    /* to a task, at most */
    INT8_BLOCK = 16,   /* inputs, which make two 16-bit sums: of the first two in each four, and of the others */
    MOST_STEPS = 128,  /* of one sign in such a sum, since 128 × 255 < 2^15 */
    INT8_OUTPUTS = 64, /* to a task that rounds weights */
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

INLINE ints nearest_steps(floats x) { return (ints)((words)(x + 0x1.8p23f) - 0x4B400000); }

/* What to add before rounding: 0, or for a random key, uniform within half a step. Neighbours get values far apart, as
   the two multipliers are those of the R2 sequence. It stays just inside the half, so that no value leaves its range. */
INLINE floats dither(const struct int8_linear *r, uint32_t key, int64_t row, int64_t first_column) {
    const words turns = (lane_numbers() + (uint32_t)first_column) * 0xC13FA9A9 + (key + (uint32_t)row * 0x91E10DA5);
    return __builtin_convertvector((ints)turns, floats) * (r->at_random ? 0x1.fffp-33f : 0);
}

/* Rounds `vectors` × LANES outputs from `first` on. `weights` has a row for each input. */
INLINE void round_outputs(const struct int8_linear *r, struct matrix weights, int64_t first, int vectors) {
    enum { MOST_VECTORS = INT8_OUTPUTS / LANES, ROWS_AHEAD = 2 * INT8_BLOCK };
    const int64_t inputs = r->inputs, padded = round_up(inputs, INT8_BLOCK);
    floats heaviest[MOST_VECTORS] = {0}, flaws[MOST_VECTORS] = {0}, per_step[MOST_VECTORS];
    ints sums[MOST_VECTORS] = {0};
    for (int64_t block = 0; block < padded; block += INT8_BLOCK)
        for (int v = 0; v < vectors; v++) {
            floats total[2] = {0}, size[2] = {0};
            UNROLL for (int at = 0; at < INT8_BLOCK; at++) {
                if (block + at >= inputs) break;
                const float *place = row_of(weights, block + at) + v * LANES;
                __builtin_prefetch((const void *)((uintptr_t)place + ROWS_AHEAD * weights.row_step * sizeof(float)), 0, 2);
                total[at / 2 % 2] += load(place), size[at / 2 % 2] += (floats)((words)load(place) & 0x7FFFFFFF);
            }
            /* The larger of the sums of the positive and of the negative weights. */
            UNROLL for (int i = 0; i < 2; i++) heaviest[v] = larger(0.5f * (size[i] + larger(total[i], -total[i])), heaviest[v]);
            flaws[v] += 0 * (size[0] + size[1]); /* NaN unless all are finite */
        }
    const int most_steps = MOST_STEPS - (r->at_random ? 8 : 4); /* what rounding eight weights may add */
    for (int v = 0; v < vectors; v++) {
        const floats scales = larger(heaviest[v] / (float)most_steps, (floats){0} + FLT_MIN);
        store(r->weight_scales + first + v * LANES, scales + flaws[v]);
        per_step[v] = 1 / scales;
    }
    for (int64_t four = 0; four < padded; four += 4)
        for (int v = 0; v < vectors; v++) {
            const int64_t output = first + v * LANES;
            words bytes = {0};
            UNROLL for (int at = 0; at < 4; at++) {
                if (four + at >= inputs) break;
                const floats x = load(row_of(weights, four + at) + v * LANES);
                const ints steps = nearest_steps(x * per_step[v] + dither(r, r->seed, four + at, output));
                sums[v] += steps;
                bytes |= ((words)steps & 0xFF) << 8 * at;
            }
            store(r->weight_bytes + (output - output % PANEL) * padded + four * PANEL + 4 * (output % PANEL), (floats)bytes);
        }
    for (int v = 0; v < vectors; v++) store(r->weight_sums + first + v * LANES, __builtin_convertvector(sums[v], floats));
}

static bool round_weights_work(const void *call, atomic_llong *next_task) {
    const struct int8_linear r = *(const struct int8_linear *)call;
    const struct matrix weight = {(float *)r.weight, r.weight_is_transposed ? r.outputs : r.inputs, 1};
    const struct matrix turned = {aligned_alloc(64, round_up(r.inputs, INT8_BLOCK) * LANES * sizeof(float)), LANES, 1};
    if (!turned.at) return false;
    for (int64_t first; (first = atomic_fetch_add(next_task, INT8_OUTPUTS)) < r.outputs;)
        if (r.weight_is_transposed) round_outputs(&r, from(weight, 0, first), first, INT8_OUTPUTS / LANES);
        else
            for (int64_t output = first; output < first + INT8_OUTPUTS; output += LANES) {
                transpose(turned, from(weight, output, 0), LANES, r.inputs);
                round_outputs(&r, turned, output, 1);
            }
    free(turned.at);
    return true;
}

/* `values` has zeros up to a whole block of inputs. */
INLINE void round_row(const struct int8_linear *r, const float *values, struct int8_rows *rows, int64_t first, int row) {
    const int64_t inputs = round_up(r->inputs, INT8_BLOCK);
    float low, high;
    find_range(values, inputs, &low, &high);
    const float scale = fmaxf((high - low) / 254, FLT_MIN);
    rows->scales[row] = scale + nan_unless_finite(values, inputs);
    const int32_t zero = rows->zeros[row] = lrintf(ceilf(-low / scale));
    for (int64_t at = 0; at < inputs; at += LANES) {
        words steps = (words)nearest_steps(load(values + at) * (1 / scale) + dither(r, r->seed >> 32, first + row, at)) + zero;
        store_bytes((int8_t *)rows->bytes + row * inputs + at, (ints)(steps << 24) >> 24);
    }
}

INLINE void int8_tile(const struct int8_linear *r, const struct int8_rows *rows, int first, int count, int64_t output,
                         float *result, bool has_vnni) {
    const int64_t inputs = round_up(r->inputs, INT8_BLOCK);
    const int8_t *panel = r->weight_bytes + output * inputs;
    const uint8_t *bytes = rows->bytes + first * inputs;
    words sums[PANEL_ROWS][PANEL_VECTORS] = {0};
    /* The result's lines are often in another core's cache, and stores that wait for them would hold up the next tile. */
    UNROLL for (int row = 0; row < PANEL_ROWS; row++)
        UNROLL for (int at = 0; at < PANEL; at += 16) __builtin_prefetch(result + (first + row) * r->outputs + output + at, 1);
    for (int64_t block = 0; block < inputs; block += INT8_BLOCK) {
        shorts narrow[PANEL_ROWS][PANEL_VECTORS] = {0};
        UNROLL for (int at = 0; at < INT8_BLOCK; at += 4) {
            words weights[PANEL_VECTORS];
            UNROLL for (int v = 0; v < PANEL_VECTORS; v++) weights[v] = (words)load(panel + (block + at) * PANEL + 4 * v * LANES);
            UNROLL for (int row = 0; row < PANEL_ROWS; row++) {
                uint32_t four;
                memcpy(&four, bytes + row * inputs + block + at, 4);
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
            floats x = steps * rows->scales[first + row] * load(r->weight_scales + at);
            store(result + (first + row) * r->outputs + at, r->bias ? x + load(r->bias + at) : x);
        }
}

static bool int8_linear_work(const void *call, atomic_llong *next_task) {
    const struct int8_linear r = *(const struct int8_linear *)call;
    const int64_t inputs = round_up(r.inputs, INT8_BLOCK);
    const struct matrix values = {(float *)r.values, r.values_are_transposed ? r.rows : r.inputs, 1};
    const struct matrix turned = {calloc(INT8_ROWS, inputs * (1 + sizeof(float) * r.values_are_transposed)), inputs, 1};
    if (!turned.at) return false;
    struct int8_rows rows = {.bytes = (uint8_t *)row_of(turned, INT8_ROWS * r.values_are_transposed)};
    /* The threads get like shares of the rows. If those are too few, as drawn ones can be, they share the outputs too. */
    const int64_t fewest = (r.rows + INT8_ROWS - 1) / INT8_ROWS, panels = r.outputs / PANEL;
    const int64_t blocks = fewest < r.threads ? fewest : round_up(fewest, r.threads);
    const int64_t height = round_up((r.rows + blocks - 1) / blocks, 2 * PANEL_ROWS), slices = least(r.threads / least(blocks, r.threads), panels);
    for (int64_t task; (task = atomic_fetch_add(next_task, 1)) / slices * height < r.rows;) {
        const int64_t first = task / slices * height, slice = task % slices;
        const int count = least(height, r.rows - first);
        float *result = r.result + first * r.outputs;
        if (r.values_are_transposed) transpose(turned, from(values, 0, first), r.inputs, count);
        const struct matrix own = r.values_are_transposed ? turned : from(values, first, 0);
        for (int row = 0; row < count; row++) round_row(&r, row_of(own, row), &rows, first, row);
        for (int64_t output = slice * panels / slices * PANEL; output < (slice + 1) * panels / slices * PANEL; output += PANEL)
            for (int row = 0; row < count; row += PANEL_ROWS)
                if (runs_vnni()) int8_tile(&r, &rows, row, count, output, result, true);
                else int8_tile(&r, &rows, row, count, output, result, false);
    }
    free(turned.at);
    return true;
}
