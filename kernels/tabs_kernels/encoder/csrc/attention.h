/* Attention within each window of packed rows, in fp32. Queries go in blocks, and each block meets only the keys in its
   reach, so nothing of size length x length is ever made. The backward pass computes the weights again, and leaves out
   the queries that have no gradient. */

/* Heads are numbered through a row of `qkv`: those of the queries, of the keys, and of the values. */
INLINE struct part qkv_part(const struct attention *a, const void *array, int64_t head) {
    return (struct part){array, head * a->width, (a->heads + 2 * a->key_heads) * a->width, a->width, a->in_bf16};
}

INLINE struct part output_part(const struct attention *a, const void *array, int64_t head) {
    return (struct part){array, head * a->width, a->heads * a->width, a->width, a->in_bf16};
}

/* The first and the last of the listed keys that a query attends to. Under a limit, every row is listed. */
INLINE int64_t first_key(const struct head *h, int64_t row) { return -least(0, h->asked.rows[0] - row + h->call->behind); }
INLINE int64_t last_key(const struct head *h, int64_t row) {
    return least(h->asked.count - 1, row - h->asked.rows[0] + h->call->ahead);
}

#define EACH_KEY(at, keys) for (int64_t at = (keys).first; at < (keys).first + (keys).count; at += LANES)

/* Hides the keys that are out of a query's reach, and returns its highest score. */
INLINE float top_score(const struct head *h, float *scores, int64_t row, struct range keys) {
    for (int64_t at = keys.first, first = first_key(h, row); at < first; at++) scores[at] = -INFINITY;
    for (int64_t at = last_key(h, row) + 1; at < keys.first + keys.count; at++) scores[at] = -INFINITY;
    floats tops = load(scores + keys.first);
    EACH_KEY(at, keys) tops = larger(tops, load(scores + at));
    return lane_max(tops);
}

/* Turns scores into odds, which `dropout` may drop. Returns what makes weights of them. */
INLINE float to_odds(float *scores, struct range keys, float top, float scale, struct dropout dropout, uint64_t key) {
    floats total = {0};
    EACH_KEY(at, keys) {
        const floats odds = exp_of_negative((load(scores + at) - top) * scale);
        store(scores + at, odds * dropout_factors(&dropout, key, at));
        total += odds;
    }
    return 1 / lane_sum(total);
}

/* Turns odds into dropped weights, and the gradient of those, in `slopes`, into that of the scores. */
INLINE void softmax_backward(float *weights, float *slopes, struct range keys, float share, float scale, struct dropout dropout,
                             uint64_t key) {
    floats along = {0};
    EACH_KEY(at, keys) {
        store(slopes + at, load(slopes + at) * dropout_factors(&dropout, key, at));
        along += load(slopes + at) * load(weights + at);
    }
    const float mean = lane_sum(along) * share;
    EACH_KEY(at, keys) {
        const floats weight = load(weights + at) * share;
        store(slopes + at, (load(slopes + at) - mean) * weight * scale);
        store(weights + at, weight * dropout_factors(&dropout, key, at));
    }
}

/* Fills `weights` with the scores of a block of queries, for the keys that it returns. */
static struct range score(const struct head *h, struct row_list block, int64_t head) {
    const struct attention *a = h->call;
    const struct range keys = range_of(first_key(h, block.rows[0]), last_key(h, block.rows[block.count - 1]));
    read_part(h->queries, qkv_part(a, a->qkv, head), block);
    multiply(from(h->weights, 0, keys.first), h->queries, from(h->key_columns, 0, keys.first), block.count, a->width, keys.count, false);
    if (a->buckets) add_distances(h, block);
    return keys;
}

static void block_forward(const struct head *h, struct row_list block, int64_t head) {
    const struct attention a = *h->call;
    const struct range keys = score(h, block, head);
    const int64_t real_keys = least(keys.count, h->asked.count - keys.first);
    float tops[BLOCK], shares[BLOCK];
    for (int64_t i = 0; i < block.count; i++) tops[i] = top_score(h, row_of(h->weights, i), block.rows[i], keys);
    for (int64_t i = 0; i < block.count; i++) {
        const int64_t row = block.rows[i], next_heads[] = {head + 1, head + 1 + a.heads, head + 1 + a.heads + a.key_heads};
        UNROLL for (int part = 0; part < 3; part++) fetch_part(qkv_part(&a, a.qkv, next_heads[part]), row, false);
        fetch_part(output_part(&a, a.result, head), row, true);
        shares[i] = to_odds(row_of(h->weights, i), keys, tops[i], a.scale, a.dropout, row_key(&a.dropout, row * a.heads + head));
    }
    multiply(h->product, from(h->weights, 0, keys.first), from(h->values, keys.first, 0), block.count, real_keys, a.width, false);
    for (int64_t i = 0; i < block.count; i++)
        for (int64_t at = 0; at < a.width; at += LANES) store(row_of(h->product, i) + at, load(row_of(h->product, i) + at) * shares[i]);
    write_part(output_part(&a, a.result, head), h->product, block);
}

static void block_backward(const struct head *h, struct row_list block, int64_t head) {
    const struct attention a = *h->call;
    const struct range keys = score(h, block, head);
    const int64_t real_keys = least(keys.count, h->asked.count - keys.first);
    const struct matrix weights = from(h->weights, 0, keys.first), slopes = from(h->slopes, 0, keys.first);
    read_part(h->gradient, output_part(&a, a.gradient, head), block);
    multiply(slopes, h->gradient, from(h->value_columns, 0, keys.first), block.count, a.width, keys.count, false);
    for (int64_t i = 0; i < block.count; i++) {
        float *scores = row_of(h->weights, i);
        const float share = to_odds(scores, keys, top_score(h, scores, block.rows[i], keys), a.scale, (struct dropout){0}, 0);
        softmax_backward(scores, row_of(h->slopes, i), keys, share, a.scale, a.dropout, row_key(&a.dropout, block.rows[i] * a.heads + head));
    }
    multiply(h->product, slopes, from(h->keys, keys.first, 0), block.count, real_keys, a.width, false);
    multiply(from(h->of_keys, keys.first, 0), transposed(slopes), h->queries, real_keys, block.count, a.width, true);
    multiply(from(h->of_values, keys.first, 0), transposed(weights), h->gradient, real_keys, block.count, a.width, true);
    if (a.buckets) distances_backward(h, block);
    write_part(qkv_part(&a, a.result, head), h->product, block);
}

static void begin_keys(struct head *h, int64_t window, int64_t key_head) {
    const struct attention *a = h->call;
    for (int64_t row = a->offsets[window]; row < a->offsets[window + 1]; row++)
        if (!a->is_key || a->is_key[row]) h->asked.rows[h->asked.count++] = row;
    read_part(h->keys, qkv_part(a, a->qkv, a->heads + key_head), h->asked);
    read_part(h->values, qkv_part(a, a->qkv, a->heads + a->key_heads + key_head), h->asked);
    transpose(h->key_columns, h->keys, h->asked.count, a->width);
    if (a->buckets) begin_key_terms(h, a->offsets[window + 1] - a->offsets[window]);
    if (!a->gradient) return;
    transpose(h->value_columns, h->values, h->asked.count, a->width);
    clear(h->of_keys, round_up(h->asked.count, ROW_PAIR), a->width);
    clear(h->of_values, round_up(h->asked.count, ROW_PAIR), a->width);
}

/* One window, for the heads of queries that share a head of keys and values. */
static void attend(struct head *h, int64_t window, int64_t key_head) {
    const struct attention *a = h->call;
    const int64_t sharing = a->heads / a->key_heads;
    h->asked.count = 0;
    for (int64_t head = key_head * sharing; head < (key_head + 1) * sharing; head++) {
        h->asking.count = 0;
        for (int64_t row = a->offsets[window]; row < a->offsets[window + 1]; row++)
            if (!a->gradient || !is_zero(output_part(a, a->gradient, head), row)) h->asking.rows[h->asking.count++] = row;
        if (h->asking.count && !h->asked.count) begin_keys(h, window, key_head);
        for (int64_t first = 0; first < h->asking.count; first += BLOCK) {
            const struct row_list block = {least(BLOCK, h->asking.count - first), h->asking.rows + first};
            a->gradient ? block_backward(h, block, head) : block_forward(h, block, head);
        }
    }
    if (!a->gradient || !h->asked.count) return;
    if (a->buckets) end_key_terms(h);
    write_part(qkv_part(a, a->result, a->heads + key_head), h->of_keys, h->asked);
    write_part(qkv_part(a, a->result, a->heads + a->key_heads + key_head), h->of_values, h->asked);
}

static bool attention_work(const void *call, atomic_llong *next_task) {
    const struct attention *a = call;
    struct head h = {.call = a};
    char *scratch = aligned_alloc(64, lay_out_head(&h, NULL));
    if (!scratch) return false;
    lay_out_head(&h, scratch);
    if (a->buckets) { /* one thread sums a head's gradient of the distances over all windows, so in a fixed order */
        for (int64_t head; (head = atomic_fetch_add(next_task, 1)) < a->heads;) {
            begin_distances(&h, head);
            for (int64_t window = 0; window < a->windows; window++) attend(&h, window, head);
            if (a->gradient) end_distances(&h, head);
        }
    } else { /* many windows go whole, or two threads would keep writing to the same lines of the cache */
        const int64_t together = a->windows < 8 ? 1 : a->key_heads, tasks = a->windows * a->key_heads;
        for (int64_t first; (first = atomic_fetch_add(next_task, together)) < tasks;)
            for (int64_t task = first; task < first + together; task++) attend(&h, task / a->key_heads, task % a->key_heads);
    }
    free(scratch);
    return true;
}
