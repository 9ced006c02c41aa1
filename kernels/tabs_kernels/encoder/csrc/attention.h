/* Attention within each window of packed rows. A task is one head of one window, and is worked in fp32.
   The backward pass computes the weights again, so nothing of size length x length outlives a task. It leaves out the
   queries that have no gradient. */

enum { TILE_ROWS = 4 };

struct row_list {
    int64_t count, *rows; /* into the packed rows */
};

struct head {
    struct row_list asking, asked; /* the queries, and the keys with their values */
    int64_t padded, width;         /* `padded` is the number of keys in whole vectors */
    float *queries, *keys, *values, *gradient, *product; /* [rows, width], with zeros up to a whole tile */
    float *transposed;                                   /* [width, padded] */
    float *weights, *slopes;                             /* [queries, padded] */
};

static size_t lay_out_head(struct head *h, int64_t longest, char *base) {
    struct arena arena = {base, 0};
    size_t padded = round_up(longest, LANES);
    float **narrow[] = {&h->queries, &h->keys, &h->values, &h->gradient, &h->product, &h->transposed};
    for (int i = 0; i < 6; i++) *narrow[i] = carve(&arena, padded * h->width * sizeof(float));
    h->weights = carve(&arena, padded * padded * sizeof(float));
    h->slopes = carve(&arena, padded * padded * sizeof(float));
    h->asking.rows = carve(&arena, padded * sizeof(int64_t));
    h->asked.rows = carve(&arena, padded * sizeof(int64_t));
    return arena.used;
}

INLINE void product_tile(float *out, const float *left, int64_t row_step, int64_t inner_step, const float *right,
                         int64_t inner, int64_t columns, int vectors) {
    floats sums[TILE_ROWS][2] = {0};
    for (int64_t k = 0; k < inner; k++)
        UNROLL for (int row = 0; row < TILE_ROWS; row++)
            UNROLL for (int v = 0; v < vectors; v++)
                sums[row][v] += left[row * row_step + k * inner_step] * load(right + k * columns + v * LANES);
    UNROLL for (int row = 0; row < TILE_ROWS; row++)
        UNROLL for (int v = 0; v < vectors; v++) store(out + row * columns + v * LANES, sums[row][v]);
}

/* out = left . right, with `rows` rounded up to a tile. `left` is read by steps, so transposing it is free. */
static void small_product(float *out, const float *left, int64_t row_step, int64_t inner_step, const float *right,
                          int64_t rows, int64_t inner, int64_t columns) {
    for (int64_t row = 0; row < rows; row += TILE_ROWS) {
        int64_t at = 0;
        for (; at + 2 * LANES <= columns; at += 2 * LANES)
            product_tile(out + row * columns + at, left + row * row_step, row_step, inner_step, right + at, inner, columns, 2);
        if (at < columns)
            product_tile(out + row * columns + at, left + row * row_step, row_step, inner_step, right + at, inner, columns, 1);
    }
}

/* A head's rows lie pages apart, so the processor would not fetch them ahead. The address is never read. */
INLINE void fetch_row(const struct head *h, const void *array, int64_t first, bool in_bf16, bool to_write) {
    const int size = in_bf16 ? 2 : 4;
    for (int64_t at = 0; at < h->width * size; at += 64) {
        const void *line = (const void *)((uintptr_t)array + first * size + at);
        to_write ? __builtin_prefetch(line, 1) : __builtin_prefetch(line, 0, 2);
    }
}

/* `first` is the head's place in a row of `array`, and `step` that row's length. */
static void read_head(const struct head *h, float *to, struct row_list list, const void *array, int64_t first, int64_t step,
                      bool in_bf16) {
    for (int64_t i = 0; i < list.count; i++)
        for (int64_t at = 0; at < h->width; at += LANES)
            store(to + i * h->width + at, load_values(array, first + list.rows[i] * step + at, in_bf16));
    memset(to + list.count * h->width, 0, (round_up(list.count, TILE_ROWS) - list.count) * h->width * sizeof(float));
}

/* Writes square . narrow into the queries' rows, or with `turned` the square's transpose . narrow into the keys'. */
static void write_product(const struct head *h, const float *square, bool turned, const float *narrow, void *array,
                          int64_t first, int64_t step, bool in_bf16) {
    const struct row_list list = turned ? h->asked : h->asking, summed = turned ? h->asking : h->asked;
    small_product(h->product, square, turned ? 1 : h->padded, turned ? h->padded : 1, narrow, list.count, summed.count, h->width);
    for (int64_t i = 0; i < list.count; i++)
        for (int64_t at = 0; at < h->width; at += LANES)
            store_values(array, first + list.rows[i] * step + at, load(h->product + i * h->width + at), in_bf16);
}

/* square = left . right^T, where `left` has a row for each query and `right` one for each key. */
static void pair_products(const struct head *h, float *square, const float *left, const float *right) {
    int64_t width = h->width, padded = h->padded, keys = h->asked.count;
    float *restrict transposed = memset(h->transposed, 0, width * padded * sizeof(float));
    for (int64_t row = 0; row < keys; row++)
        for (int64_t at = 0; at < width; at++) transposed[at * padded + row] = right[row * width + at];
    small_product(square, left, width, 1, transposed, h->asking.count, width, padded);
}

#define EACH_KEY(at, h) for (int64_t at = 0; at < (h)->padded; at += LANES)

INLINE void softmax_row(const struct head *h, float *row, float scale) {
    for (int64_t at = h->asked.count; at < h->padded; at++) row[at] = -INFINITY;
    floats tops = load(row), total = {0};
    EACH_KEY(at, h) tops = larger(tops, load(row + at));
    const float top = lane_max(tops);
    EACH_KEY(at, h) {
        floats odds = exp_of_negative((load(row + at) - top) * scale);
        store(row + at, odds);
        total += odds;
    }
    float share = 1 / lane_sum(total);
    EACH_KEY(at, h) store(row + at, load(row + at) * share);
}

/* Drops weights, and turns the gradient of what is left into that of the products of queries and keys. */
INLINE void softmax_backward_row(const struct head *h, float *weights, float *slopes, float scale,
                                 const struct dropout *dropout, uint64_t key) {
    floats along = {0};
    EACH_KEY(at, h) {
        store(slopes + at, load(slopes + at) * dropout_factors(dropout, key, at));
        along += load(slopes + at) * load(weights + at);
    }
    float mean = lane_sum(along);
    EACH_KEY(at, h) {
        store(slopes + at, (load(slopes + at) - mean) * load(weights + at) * scale);
        store(weights + at, load(weights + at) * dropout_factors(dropout, key, at));
    }
}

INLINE bool has_gradient(const struct attention *a, int64_t first) {
    ints found = {0};
    for (int64_t at = 0; at < a->width; at += LANES) found |= load_values(a->gradient, first + at, a->in_bf16) != 0;
    return any_lane(found);
}

static void list_rows(const struct attention *a, struct head *h, int64_t window, int64_t head) {
    h->asking.count = h->asked.count = 0;
    for (int64_t row = a->offsets[window]; row < a->offsets[window + 1]; row++) {
        if (!a->gradient || has_gradient(a, (row * a->heads + head) * a->width)) h->asking.rows[h->asking.count++] = row;
        if (!a->is_key || a->is_key[row]) h->asked.rows[h->asked.count++] = row;
    }
    h->padded = round_up(h->asked.count, LANES);
}

static void attend(const struct attention *a, struct head *h, int64_t window, int64_t head) {
    const int64_t hidden = a->heads * a->width, first = head * a->width;
    const struct dropout dropout = a->dropout;
    const float scale = 1 / sqrtf(a->width);
    list_rows(a, h, window, head);
    if (!h->asking.count) return;
    read_head(h, h->queries, h->asking, a->qkv, first, 3 * hidden, a->in_bf16);
    read_head(h, h->keys, h->asked, a->qkv, first + hidden, 3 * hidden, a->in_bf16);
    read_head(h, h->values, h->asked, a->qkv, first + 2 * hidden, 3 * hidden, a->in_bf16);
    pair_products(h, h->weights, h->queries, h->keys);
    if (a->gradient) {
        read_head(h, h->gradient, h->asking, a->gradient, first, hidden, a->in_bf16);
        pair_products(h, h->slopes, h->gradient, h->values);
    }
    for (int64_t i = 0; i < h->asking.count; i++) {
        const int64_t row = h->asking.rows[i], of_qkv = first + row * 3 * hidden;
        const uint64_t key = row_key(&dropout, row * a->heads + head);
        float *weights = h->weights + i * h->padded;
        for (int part = 0; part < 3; part++) fetch_row(h, a->qkv, of_qkv + part * hidden + a->width, a->in_bf16, false); /* the next head's */
        if (!a->gradient) fetch_row(h, a->result, first + row * hidden, a->in_bf16, true);
        softmax_row(h, weights, scale);
        if (a->gradient) softmax_backward_row(h, weights, h->slopes + i * h->padded, scale, &dropout, key);
        else EACH_KEY(at, h) store(weights + at, load(weights + at) * dropout_factors(&dropout, key, at));
    }
    if (!a->gradient) return write_product(h, h->weights, false, h->values, a->result, first, hidden, a->in_bf16);
    write_product(h, h->slopes, false, h->keys, a->result, first, 3 * hidden, a->in_bf16);
    write_product(h, h->slopes, true, h->queries, a->result, first + hidden, 3 * hidden, a->in_bf16);
    write_product(h, h->weights, true, h->gradient, a->result, first + 2 * hidden, 3 * hidden, a->in_bf16);
}

static bool attention_work(const void *call, atomic_llong *next_task) {
    const struct attention *a = call;
    struct head h = {.width = a->width};
    char *scratch = aligned_alloc(64, lay_out_head(&h, a->longest, NULL));
    if (!scratch) return false;
    lay_out_head(&h, a->longest, scratch);
    /* Several heads at a time, or two threads would keep writing to the same lines of the cache. */
    int64_t together = a->windows < 8 ? 1 : a->heads, tasks = a->windows * a->heads;
    for (int64_t first; (first = atomic_fetch_add(next_task, together)) < tasks;)
        for (int64_t task = first; task < first + together; task++) attend(a, &h, task / a->heads, task % a->heads);
    free(scratch);
    return true;
}
