/* The screen on matrix tiles, for 16 tokens at a time. Features and mu are rounded to bf16, and the margin allows for it. */

/* Rounds one row, and returns the parts of its squared norm. */
INLINE floats narrow_row(const char *row, bool is_bfloat16, int64_t width, uint16_t *to, struct lookahead *ahead) {
    floats squares[2] = {0};
    int64_t at = 0;
    _Pragma("GCC unroll 2") for (; at + 2 * LANES <= width; at += 2 * LANES) {
        floats first, second, pairs;
        if (is_bfloat16) {
            pairs = load(row + 2 * at);
            first = (floats)((words)pairs << 16), second = (floats)((words)pairs & 0xFFFF0000);
        } else {
            first = load(row + 4 * at), second = load(row + 4 * (at + LANES));
            pairs = narrow_to_bfloat16(first, second);
            fetch(ahead);
        }
        store(to + at, pairs);
        squares[0] += first * first, squares[1] += second * second;
        fetch(ahead);
    }
    if (at < width) {
        floats last = load(row + 4 * at);
        store(to + at, narrow_to_bfloat16(last, (floats){0}));
        squares[0] += last * last;
    }
    return squares[0] + squares[1];
}

/* out[token][class], for one tile's classes. Two sums hide the latency of a product. */
INLINE void tile_means(const struct worker *w, int first_class, floats out[TILE_HEIGHT], struct lookahead *ahead) {
    const int64_t bytes = 2 * round_up(w->teacher->width, 2 * LANES);
    const char *rows = (const char *)w->tile_rows, *weights = (const char *)w->teacher->tile_mu + first_class * bytes;
    floats other[TILE_HEIGHT];
    tile_zero(0);
    tile_zero(1);
    for (int64_t at = 0; at < bytes; at += 2 * TILE_BYTES) {
        tile_load(4, rows + at, bytes);
        tile_load(5, weights + at * TILE_HEIGHT, TILE_BYTES);
        tile_add_pair_products(0, 4, 5);
        EACH(FETCHES_A_TILE) fetch(ahead);
        if (at + TILE_BYTES == bytes) break;
        tile_load(6, rows + at + TILE_BYTES, bytes);
        tile_load(7, weights + (at + TILE_BYTES) * TILE_HEIGHT, TILE_BYTES);
        tile_add_pair_products(1, 6, 7);
        EACH(FETCHES_A_TILE) fetch(ahead);
    }
    tile_store(0, out);
    tile_store(1, other);
    EACH(TILE_HEIGHT) out[i] += other[i];
}

static void screen_on_tiles(struct worker *w) {
    const struct problem *p = w->problem;
    const struct teacher *t = w->teacher;
    const bool is_bfloat16 = screens_in_bfloat16(p);
    const int64_t row_bytes = p->hidden * element_bytes(p), padded = round_up(t->width, 2 * LANES);
    const int64_t turns = TILE_HEIGHT * padded / LANES / (1 + is_bfloat16);
    const uintptr_t read = (uintptr_t)w->group[0].row;
    struct lookahead ahead = reading_lookahead(&w->stream, read, TILE_HEIGHT * row_bytes, turns, 48);
    floats squares[TILE_HEIGHT] = {0}, means[MAX_CLASSES / TILE_HEIGHT][TILE_HEIGHT];
    for (int i = 0; i < w->grouped; i++) {
        uint16_t *to = w->tile_rows + i * padded;
        if (is_bfloat16) squares[i] = narrow_row(w->group[i].row, true, t->width, to, &ahead);
        else squares[i] = narrow_row(float_row(p, w->group[i].row, w->group_rows), false, t->width, to, &ahead);
    }
    for (int class = 0; class < t->classes; class += TILE_HEIGHT) {
        ahead = spare_lookahead(&w->stream, FETCHES_A_TILE * padded / (2 * LANES), 64);
        tile_means(w, class, means[class / TILE_HEIGHT], &ahead);
    }
    for (int first = 0; first < w->grouped; first += GROUP) {
        for (int class = 0; class < t->classes; class++) {
            const float *of_class = (const float *)(means[class / TILE_HEIGHT] + first) + class % TILE_HEIGHT;
            w->per_class[class] = (floats4){of_class[0], of_class[LANES], of_class[2 * LANES], of_class[3 * LANES]};
        }
        floats4 norms = four_sums(squares[first], squares[first + 1], squares[first + 2], squares[first + 3]);
        sort_out(w, w->group + first, w->grouped - first < GROUP ? w->grouped - first : GROUP, norms);
    }
}
