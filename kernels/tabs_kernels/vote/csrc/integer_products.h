/* Some tokens' rounded features times a class's panels of the weight cache. Lanes are draws. */

enum integers { BYTES, SHORTS };
enum { BLOCK_WORDS = (24 << 10) / (2 * sizeof(words)) }; /* of a row, so that two panels' blocks stay in L1 */

INLINE int64_t words_in_row(const struct teacher *t, enum integers kind) { return t->width / (kind == BYTES ? 4 : 2); }

/* Without VNNI, a product needs a register of its own. */
INLINE int tile_rows(bool has_vnni) { return has_vnni ? DRAW_ROWS : DRAW_ROWS - 1; }

INLINE words add_integer_products(enum integers kind, words sum, words deviations, words features, bool has_vnni) {
    if (kind == SHORTS) return add_short_products(sum, deviations, features, has_vnni);
    return has_vnni ? add_four_byte_products(sum, deviations, features) : (words)add_byte_products((shorts)sum, deviations, features);
}

/* Adds the block from `start` to the totals of `rows` tokens by `vectors` vectors of draws. Entries from `count` on are
   padding. Sums of bytes are right in their low 16 bits. */
INLINE void integer_tile(struct worker *w, enum integers kind, int class, int vector, int64_t start, const uint8_t *entries,
                         int count, words totals[][2], const int rows, const int vectors, const bool has_vnni) {
    const struct teacher *t = w->teacher;
    const int64_t row_words = words_in_row(t, kind); /* the features' padding is 0 */
    const int64_t end = start + BLOCK_WORDS < row_words ? start + BLOCK_WORDS : row_words;
    const char *h[DRAW_ROWS], *all_rows = kind == BYTES ? (char *)w->bytes : (char *)w->shorts;
    const uint32_t *panels[2];
    words sums[DRAW_ROWS][2] = {0};
    struct lookahead ahead = spare_lookahead(&w->stream, (end - start) / 2, 64);
    UNROLL for (int v = 0; v < vectors; v++) panels[v] = (kind == BYTES ? byte_panel : short_panel)(t, class, vector + v);
    UNROLL for (int r = 0; r < rows; r++) h[r] = all_rows + entries[r < count ? r : 0] * row_words * 4;
    for (int64_t first = start; first < end; first += 2) {
        UNROLL for (int64_t at = first; at < first + 2; at++) {
            words deviations[2];
            UNROLL for (int v = 0; v < vectors; v++) deviations[v] = (words)load(panels[v] + at * LANES);
            UNROLL for (int r = 0; r < rows; r++) {
                uint32_t packed;
                memcpy(&packed, h[r] + 4 * at, 4);
                UNROLL for (int v = 0; v < vectors; v++) {
                    sums[r][v] = add_integer_products(kind, sums[r][v], deviations[v], (words){0} + packed, has_vnni);
                    KEEP_IN_REGISTER(sums[r][v]);
                }
            }
        }
        fetch(&ahead);
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) {
            if (kind == BYTES && !has_vnni) sums[r][v] += sums[r][v] >> 16;
            totals[r][v] = start ? totals[r][v] + sums[r][v] : sums[r][v];
        }
}

INLINE void tiles_of_class(struct worker *w, enum integers kind, int class, int vector, words totals[][2], const bool has_vnni) {
    const int rows = tile_rows(has_vnni), listed = w->contender_counts[class];
    const bool is_last = vector + 1 == draw_vectors(w->teacher);
    for (int64_t start = 0; start < words_in_row(w->teacher, kind); start += BLOCK_WORDS)
        for (int first = 0; first < listed; first += rows) {
            const uint8_t *entries = w->contenders + class * QUEUE + first;
            const int count = listed - first;
            if (is_last) integer_tile(w, kind, class, vector, start, entries, count, totals + first, rows, 1, has_vnni);
            else if (count <= 2) integer_tile(w, kind, class, vector, start, entries, count, totals + first, 2, 2, has_vnni);
            else if (count <= 4) integer_tile(w, kind, class, vector, start, entries, count, totals + first, 4, 2, has_vnni);
            else integer_tile(w, kind, class, vector, start, entries, count, totals + first, rows, 2, has_vnni);
        }
}

/* For each entry that is listed for the class, under the draws of `vector` and of the next one, if there is one. */
INLINE void integer_products(struct worker *w, enum integers kind, int class, int vector, words totals[QUEUE + DRAW_ROWS][2]) {
    await_class(w->teacher, class);
    if (runs_vnni()) tiles_of_class(w, kind, class, vector, totals, true);
    else tiles_of_class(w, kind, class, vector, totals, false);
}
