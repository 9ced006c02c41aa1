/* Attention within each window of packed rows. A task is one head of one window, and is worked in fp32.
   The backward pass computes the weights again, so nothing of size length x length outlives a task. */

enum { TILE_ROWS = 4 };

struct head {
    int64_t length, padded, width; /* `padded` is the length in whole vectors */
    float *queries, *keys, *values, *gradient, *product; /* [padded, width], with zeros past the length */
    float *transposed;                                   /* [width, padded] */
    float *weights, *slopes;                             /* [padded, padded] */
};

static size_t lay_out_head(struct head *h, int64_t longest, char *base) {
    struct arena arena = {base, 0};
    size_t padded = round_up(longest, LANES);
    float **narrow[] = {&h->queries, &h->keys, &h->values, &h->gradient, &h->product, &h->transposed};
    for (int i = 0; i < 6; i++) *narrow[i] = carve(&arena, padded * h->width * sizeof(float));
    h->weights = carve(&arena, padded * padded * sizeof(float));
    h->slopes = carve(&arena, padded * padded * sizeof(float));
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

static void read_head(const struct head *h, float *to, const void *array, int64_t first, int64_t step, bool in_bf16) {
    for (int64_t row = 0; row < h->length; row++)
        for (int64_t at = 0; at < h->width; at += LANES)
            store(to + row * h->width + at, load_values(array, first + row * step + at, in_bf16));
    memset(to + h->length * h->width, 0, (h->padded - h->length) * h->width * sizeof(float));
}

/* Writes square . narrow, or with `turned` the square's transpose . narrow, into the packed rows. */
static void write_product(const struct head *h, const float *square, bool turned, const float *narrow, void *array,
                          int64_t first, int64_t step, bool in_bf16) {
    small_product(h->product, square, turned ? 1 : h->padded, turned ? h->padded : 1, narrow, h->length, h->length, h->width);
    for (int64_t row = 0; row < h->length; row++)
        for (int64_t at = 0; at < h->width; at += LANES)
            store_values(array, first + row * step + at, load(h->product + row * h->width + at), in_bf16);
}

/* square = left . right^T */
static void pair_products(const struct head *h, float *square, const float *left, const float *right) {
    int64_t width = h->width, padded = h->padded, length = h->length;
    float *restrict transposed = memset(h->transposed, 0, width * padded * sizeof(float));
    for (int64_t row = 0; row < length; row++)
        for (int64_t at = 0; at < width; at++) transposed[at * padded + row] = right[row * width + at];
    small_product(square, left, width, 1, transposed, length, width, padded);
}

#define EACH_KEY(at, h) for (int64_t at = 0; at < (h)->padded; at += LANES)

INLINE void softmax_row(const struct head *h, float *row, float scale) {
    for (int64_t at = h->length; at < h->padded; at++) row[at] = -INFINITY;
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

static void attend(const struct attention *a, struct head *h, int64_t window, int64_t head) {
    int64_t start = a->offsets[window], hidden = a->heads * a->width;
    int64_t in_qkv = start * 3 * hidden + head * a->width, in_result = start * hidden + head * a->width;
    const struct dropout dropout = a->dropout;
    float scale = 1 / sqrtf(a->width);
    h->length = a->offsets[window + 1] - start;
    h->padded = round_up(h->length, LANES);
    float *parts[] = {h->queries, h->keys, h->values};
    for (int i = 0; i < 3; i++) read_head(h, parts[i], a->qkv, in_qkv + i * hidden, 3 * hidden, a->in_bf16);
    pair_products(h, h->weights, h->queries, h->keys);
    if (a->gradient) {
        read_head(h, h->gradient, a->gradient, in_result, hidden, a->in_bf16);
        pair_products(h, h->slopes, h->gradient, h->values);
    }
    for (int64_t row = 0; row < h->length; row++) {
        float *weights = h->weights + row * h->padded;
        uint64_t key = row_key(&dropout, (start + row) * a->heads + head);
        const int64_t of_qkv = in_qkv + row * 3 * hidden, of_result = in_result + row * hidden;
        for (int i = 0; i < 3; i++) fetch_row(h, a->qkv, of_qkv + i * hidden + a->width, a->in_bf16, false); /* the next head's */
        for (int i = 0; a->gradient && i < 3; i++) fetch_row(h, a->result, of_qkv + i * hidden, a->in_bf16, true);
        fetch_row(h, a->gradient ? a->gradient : a->result, of_result + (a->gradient ? a->width : 0), a->in_bf16, !a->gradient);
        softmax_row(h, weights, scale);
        if (a->gradient) softmax_backward_row(h, weights, h->slopes + row * h->padded, scale, &dropout, key);
        else EACH_KEY(at, h) store(weights + at, load(weights + at) * dropout_factors(&dropout, key, at));
    }
    if (!a->gradient) return write_product(h, h->weights, false, h->values, a->result, in_result, hidden, a->in_bf16);
    write_product(h, h->slopes, false, h->keys, a->result, in_qkv, 3 * hidden, a->in_bf16);
    write_product(h, h->slopes, true, h->queries, a->result, in_qkv + hidden, 3 * hidden, a->in_bf16);
    write_product(h, h->weights, true, h->gradient, a->result, in_qkv + 2 * hidden, 3 * hidden, a->in_bf16);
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
