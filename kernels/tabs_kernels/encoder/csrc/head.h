/* One thread's memory for one head of attention, and the copies between it and the call's arrays. */

enum { BLOCK = 8 * TILE_ROWS }; /* queries that are scored together */

struct row_list {
    int64_t count, *rows; /* into the packed rows */
};

/* A range of the listed keys, or of buckets, in whole vectors. */
struct range {
    int64_t first, count;
};

struct head {
    const struct attention *call;
    struct row_list asking, asked;                  /* a window's queries, and its keys with their values */
    struct matrix keys, values, of_keys, of_values; /* [keys, width]; `of_` marks a gradient */
    struct matrix key_columns, value_columns;       /* [width, keys] */
    struct matrix queries, gradient, product;       /* [BLOCK, width] */
    struct matrix weights, slopes;                  /* [BLOCK, keys] */
    struct {                                        /* only with distances */
        struct matrix queries, keys, of_queries, of_keys; /* [buckets, width] */
        struct matrix key_columns;                        /* [width, buckets] */
        struct matrix by_query;                           /* [BLOCK, buckets]: a query's term, and then its gradient */
        struct matrix by_key, of_by_key;                  /* [buckets, keys] */
        struct range reached;                             /* the buckets that the window's distances fall into */
    } distance;
};

static size_t lay_out_head(struct head *h, char *base) {
    struct arena arena = {base, 0};
    const int64_t keys = round_up(h->call->longest, LANES), buckets = round_up(h->call->buckets, LANES), width = h->call->width;
#define CARVE(rows, columns, ...) \
    for (struct matrix *all[] = {__VA_ARGS__, NULL}, **each = all; *each; each++) **each = carve_matrix(&arena, rows, columns)
    CARVE(keys, width, &h->keys, &h->values, &h->of_keys, &h->of_values);
    CARVE(width, keys, &h->key_columns, &h->value_columns);
    CARVE(BLOCK, width, &h->queries, &h->gradient, &h->product);
    CARVE(BLOCK, keys, &h->weights, &h->slopes);
    CARVE(buckets, width, &h->distance.queries, &h->distance.keys, &h->distance.of_queries, &h->distance.of_keys);
    CARVE(width, buckets, &h->distance.key_columns);
    CARVE(BLOCK, buckets, &h->distance.by_query);
    CARVE(buckets, keys, &h->distance.by_key, &h->distance.of_by_key);
#undef CARVE
    h->asking.rows = carve(&arena, keys * sizeof(int64_t));
    h->asked.rows = carve(&arena, keys * sizeof(int64_t));
    return arena.used;
}

/* The whole vectors that hold `first` to `last`. */
INLINE struct range range_of(int64_t first, int64_t last) {
    return (struct range){first / LANES * LANES, round_up(last + 1, LANES) - first / LANES * LANES};
}

/* One head's part of each row of a call's array. */
struct part {
    const void *array;
    int64_t first, row_step, width;
    bool in_bf16;
};

/* A list without `rows` stands for the first `count`. `to` gets a row of zeros if a product would round up. */
static void read_part(struct matrix to, struct part p, struct row_list list) {
    for (int64_t i = 0; i < list.count; i++)
        for (int64_t at = 0, first = p.first + (list.rows ? list.rows[i] : i) * p.row_step; at < p.width; at += LANES)
            store(row_of(to, i) + at, load_values(p.array, first + at, p.in_bf16));
    clear(from(to, list.count, 0), list.count % ROW_PAIR, p.width);
}

static void write_part(struct part p, struct matrix m, struct row_list list) {
    for (int64_t i = 0; i < list.count; i++)
        for (int64_t at = 0, first = p.first + (list.rows ? list.rows[i] : i) * p.row_step; at < p.width; at += LANES)
            store_values((void *)p.array, first + at, load(row_of(m, i) + at), p.in_bf16);
}

/* A head's rows lie pages apart, so the processor would not fetch them ahead. The address is never read. */
INLINE void fetch_part(struct part p, int64_t row, bool to_write) {
    const int size = p.in_bf16 ? 2 : 4;
    for (int64_t at = 0; at < p.width * size; at += 64) {
        const void *line = (const void *)((uintptr_t)p.array + (p.first + row * p.row_step) * size + at);
        to_write ? __builtin_prefetch(line, 1) : __builtin_prefetch(line, 0, 2);
    }
}

INLINE bool is_zero(struct part p, int64_t row) {
    ints found = {0};
    for (int64_t at = 0; at < p.width; at += LANES) found |= load_values(p.array, p.first + row * p.row_step + at, p.in_bf16) != 0;
    return !any_lane(found);
}
