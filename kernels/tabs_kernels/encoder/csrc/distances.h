/* DeBERTa's two further terms of a score: the query times its distance's key, and the key times its distance's query.
   Distances share a few hundred buckets, so each term is one small product, whose values are then looked up. */

INLINE struct part distance_part(const struct attention *a, const float *array, int64_t head) {
    return (struct part){array, head * a->width, 2 * a->heads * a->width, a->width, false};
}

/* Indexed by the query's row minus the key's. */
INLINE const int32_t *bucket_of(const struct attention *a) { return a->bucket_of + a->longest - 1; }

static void begin_distances(struct head *h, int64_t head) {
    const struct attention *a = h->call;
    const int64_t padded = round_up(a->buckets, LANES);
    const struct matrix all[] = {h->distance.queries, h->distance.keys, h->distance.of_queries, h->distance.of_keys};
    for (int i = 0; i < 4; i++) clear(all[i], padded, a->width);
    read_part(h->distance.queries, distance_part(a, a->distances, head), (struct row_list){a->buckets, NULL});
    read_part(h->distance.keys, distance_part(a, a->distances, a->heads + head), (struct row_list){a->buckets, NULL});
    transpose(h->distance.key_columns, h->distance.keys, a->buckets, a->width);
}

static void end_distances(const struct head *h, int64_t head) {
    const struct attention *a = h->call;
    write_part(distance_part(a, a->of_distances, head), h->distance.of_queries, (struct row_list){a->buckets, NULL});
    write_part(distance_part(a, a->of_distances, a->heads + head), h->distance.of_keys, (struct row_list){a->buckets, NULL});
}

static void begin_key_terms(struct head *h, int64_t length) {
    const struct attention *a = h->call;
    const struct range b = h->distance.reached = range_of(bucket_of(a)[1 - length], bucket_of(a)[length - 1]);
    const int64_t padded = round_up(h->asked.count, LANES);
    multiply(from(h->distance.by_key, b.first, 0), from(h->distance.queries, b.first, 0), h->key_columns, b.count, a->width, padded, false);
    if (a->gradient) clear(from(h->distance.of_by_key, b.first, 0), b.count, padded);
}

static void end_key_terms(const struct head *h) {
    const struct range b = h->distance.reached;
    const struct matrix slopes = from(h->distance.of_by_key, b.first, 0);
    const int64_t keys = h->asked.count, width = h->call->width;
    multiply(h->of_keys, transposed(slopes), from(h->distance.queries, b.first, 0), keys, b.count, width, true);
    multiply(from(h->distance.of_queries, b.first, 0), slopes, h->keys, b.count, keys, width, true);
}

/* Adds both terms to the scores of a block of queries, or with `backward` adds the scores' gradient to theirs.
   It goes by tiles of keys, within which neighbouring queries use the same lines of `by_key`. */
INLINE void visit_terms(const struct head *h, struct row_list block, bool backward) {
    enum { KEYS_TOGETHER = 64 };
    const struct matrix by_key = backward ? h->distance.of_by_key : h->distance.by_key;
    const int64_t *rows = h->asked.rows;
    for (int64_t first = 0; first < h->asked.count; first += KEYS_TOGETHER)
        for (int64_t i = 0, end = least(first + KEYS_TOGETHER, h->asked.count); i < block.count; i++) {
            const int32_t *buckets = bucket_of(h->call) + block.rows[i];
            float *restrict scores = row_of(backward ? h->slopes : h->weights, i), *restrict by_query = row_of(h->distance.by_query, i);
            int64_t key = first, bucket = buckets[-rows[first]];
            if (bucket == buckets[-rows[end - 1]]) { /* as for most pairs of a long text */
                floats sum = {0};
                for (float *terms = row_of(by_key, bucket); key + LANES <= end; key += LANES)
                    if (backward) sum += load(scores + key), store(terms + key, load(terms + key) + load(scores + key));
                    else store(scores + key, load(scores + key) + (by_query[bucket] + load(terms + key)));
                if (backward) by_query[bucket] += lane_sum(sum);
            }
            for (; key < end; key++) {
                bucket = buckets[-rows[key]];
                if (backward) by_query[bucket] += scores[key], row_of(by_key, bucket)[key] += scores[key];
                else scores[key] += by_query[bucket] + row_of(by_key, bucket)[key];
            }
        }
}

static void add_distances(const struct head *h, struct row_list block) {
    const struct range b = h->distance.reached;
    multiply(from(h->distance.by_query, 0, b.first), h->queries, from(h->distance.key_columns, 0, b.first), block.count,
             h->call->width, b.count, false);
    visit_terms(h, block, false);
}

/* From the scores' gradient in `slopes`. It adds to the queries' gradient in `product`. */
static void distances_backward(const struct head *h, struct row_list block) {
    const struct range b = h->distance.reached;
    const struct matrix slopes = from(h->distance.by_query, 0, b.first);
    clear(slopes, block.count, b.count);
    visit_terms(h, block, true);
    multiply(h->product, slopes, from(h->distance.keys, b.first, 0), block.count, b.count, h->call->width, true);
    multiply(from(h->distance.of_keys, b.first, 0), transposed(slopes), h->queries, b.count, block.count, h->call->width, true);
}
