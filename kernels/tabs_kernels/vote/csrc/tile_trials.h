/* The trials' products on matrix tiles. A tile takes 16 neighbouring entries, whether they are listed or not. */

enum { FETCHES_A_TILE = 2 }; /* about the lines that memory delivers during one product */

/* How many of the listed entries the tile that starts with the first one holds. */
INLINE int entries_in_tile(const uint8_t *entries, int count) {
    int inside = 0;
    while (inside < count && entries[inside] < entries[0] + TILE_HEIGHT) inside++;
    return inside;
}

static void try_class_on_tiles(struct worker *w, enum pass pass, int class) {
    const struct teacher *t = w->teacher;
    const int vectors = draw_vectors(t), total = w->contender_counts[class];
    const int64_t width = byte_width(t);
    for (int vector = 0; vector < vectors; vector += 2)
        for (int first = 0; first < total;) {
            const uint8_t *entries = w->contenders + class * QUEUE + first;
            const int upper = entries_in_tile(entries, total - first), lower = entries_in_tile(entries + upper, total - first - upper);
            const int other_vector = vector + 1 < vectors ? vector + 1 : vector;
            const int8_t *upper_rows = w->bytes + entries[0] * width, *lower_rows = w->bytes + entries[lower ? upper : 0] * width;
            const uint32_t *left = byte_panel(t, class, vector), *right = byte_panel(t, class, other_vector);
            struct lookahead ahead = spare_lookahead(&w->stream, 2 * FETCHES_A_TILE * width / TILE_BYTES, 64);
            words products[2][2][TILE_HEIGHT];
            tile_zero(0);
            tile_zero(1);
            tile_zero(2);
            tile_zero(3);
            for (int64_t at = 0; at < width; at += TILE_BYTES) {
                tile_load(4, upper_rows + at, width);
                tile_load(6, left + at / 4 * LANES, TILE_BYTES);
                tile_add_byte_products(0, 4, 6);
                tile_load(7, right + at / 4 * LANES, TILE_BYTES);
                tile_add_byte_products(1, 4, 7);
                EACH(2 * FETCHES_A_TILE) fetch(&ahead);
                if (!lower) continue;
                tile_load(5, lower_rows + at, width);
                tile_add_byte_products(2, 5, 6);
                tile_add_byte_products(3, 5, 7);
            }
            tile_store(0, products[0][0]);
            tile_store(1, products[0][1]);
            if (lower) {
                tile_store(2, products[1][0]);
                tile_store(3, products[1][1]);
            }
            for (int i = 0; i < upper + lower; i++)
                for (int v = vector; v <= other_vector; v++)
                    judge_trial(w, pass, entries[i], class, v, products[i >= upper][v - vector][entries[i] - entries[i < upper ? 0 : upper]]);
            first += upper + lower;
        }
}
