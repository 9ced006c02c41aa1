/* Dropout, the residual sum and LayerNorm, in one pass over each row. */

#define EACH_COLUMN(at, r) for (int64_t at = 0; at < (r)->width; at += LANES)

INLINE void residual_forward(const struct residual *r, int64_t row) {
    int64_t first = row * r->width;
    uint64_t key = row_key(&r->dropout, row);
    float *normalised = r->normalised + first;
    floats total = {0}, squares = {0};
    EACH_COLUMN(at, r) {
        floats dropped = load_values(r->values, first + at, r->in_bf16) * dropout_factors(&r->dropout, key, at);
        floats sum = load(r->states + first + at) + dropped;
        store(normalised + at, sum);
        total += sum;
    }
    float mean = lane_sum(total) / r->width;
    EACH_COLUMN(at, r) squares += (load(normalised + at) - mean) * (load(normalised + at) - mean);
    float scale = r->scales[row] = 1 / sqrtf(lane_sum(squares) / r->width + r->epsilon);
    EACH_COLUMN(at, r) {
        floats unit = (load(normalised + at) - mean) * scale, result = unit * load(r->weight + at) + load(r->bias + at);
        store(normalised + at, unit);
        store(r->result + first + at, result);
        if (r->result_copy) store_values(r->result_copy, first + at, result, true);
    }
}

INLINE void residual_backward(const struct residual *r, int64_t row, float *weight_sums, float *bias_sums) {
    int64_t first = row * r->width;
    uint64_t key = row_key(&r->dropout, row);
    const float *normalised = r->normalised + first;
    float *states = r->states + first;
    floats total = {0}, along = {0};
    EACH_COLUMN(at, r) {
        floats gradient = load(r->result + first + at), unit = load(normalised + at);
        if (r->result_copy) gradient += load_values(r->result_copy, first + at, true);
        store(weight_sums + at, load(weight_sums + at) + gradient * unit);
        store(bias_sums + at, load(bias_sums + at) + gradient);
        gradient *= load(r->weight + at);
        store(states + at, gradient);
        total += gradient;
        along += gradient * unit;
    }
    float mean = lane_sum(total) / r->width, slope = lane_sum(along) / r->width;
    EACH_COLUMN(at, r) {
        floats gradient = (load(states + at) - mean - load(normalised + at) * slope) * r->scales[row];
        store(states + at, gradient);
        store_values(r->values, first + at, gradient * dropout_factors(&r->dropout, key, at), r->in_bf16);
    }
}

static bool residual_work(const void *call, atomic_llong *next_task) {
    const struct residual copy = *(const struct residual *)call, *r = &copy; /* which no store can change */
    for (int64_t task; (task = atomic_fetch_add(next_task, 1)) * NORM_ROWS < r->rows;) {
        float *sums = r->gradient ? memset(r->gradient + task * 2 * r->width, 0, 2 * r->width * sizeof(float)) : NULL;
        for (int64_t row = task * NORM_ROWS; row < (task + 1) * NORM_ROWS && row < r->rows; row++)
            sums ? residual_backward(r, row, sums, sums + r->width) : residual_forward(r, row);
    }
    return true;
}
