/* The screen on matrix tiles, for 16 tokens at a time. Features and mu are rounded to bf16, and the margin allows for it. */

enum { FETCHES_A_TILE = 2 }; /* about the lines that memory delivers during one product */

/* Rounds a group's rows side by side, since memory serves several streams faster than one. Returns their squared norms. */
INLINE floats4 narrow_rows(const char *const rows[GROUP], const bool is_bfloat16, int64_t width, uint16_t *to, struct lookahead *ahead) {
    const int64_t padded = round_up(width, 2 * LANES);
    floats squares[GROUP] = {0};
    int64_t at = 0;
    for (; at + 2 * LANES <= width; at += 2 * LANES)
        EACH(GROUP) {
            floats first, second, pairs;
            if (is_bfloat16) {
                pairs = load(rows[i] + 2 * at);
                first = (floats)((words)pairs << 16), second = (floats)((words)pairs & 0xFFFF0000);
            } else {
                first = load(rows[i] + 4 * at), second = load(rows[i] + 4 * (at + LANES));
                pairs = narrow_to_bfloat16(first, second);
                fetch(ahead);
            }
            store(to + i * padded + at, pairs);
            squares[i] += first * first;
            squares[i] += second * second;
            fetch(ahead);
        }
    EACH(GROUP) if (at < width) {
        floats last = load(rows[i] + 4 * at);
        store(to + i * padded + at, narrow_to_bfloat16(last, (floats){0}));
        squares[i] += last * last;
    }
    return four_sums(squares[0], squares[1], squares[2], squares[3]);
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
    floats means[MAX_CLASSES / TILE_HEIGHT][TILE_HEIGHT];
    floats4 norms[TILE_HEIGHT / GROUP];
    for (int first = 0; first < w->grouped; first += GROUP) {
        const char *rows[GROUP];
        uint16_t *to = w->tile_rows + first * padded;
        find_rows(w, first, is_bfloat16, rows);
        norms[first / GROUP] = is_bfloat16 ? narrow_rows(rows, true, t->width, to, &ahead) : narrow_rows(rows, false, t->width, to, &ahead);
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
        sort_out(w, w->group + first, w->grouped - first < GROUP ? w->grouped - first : GROUP, norms[first / GROUP]);
    }
}
