/* Products of the small matrices in one head of attention, in fp32. */

enum {
    ROW_PAIR = 2,     /* a product's rows are rounded up to a multiple of this */
    TILE_ROWS = 6,    /* with two vectors of columns, its sums fill 12 of AVX2's 16 registers */
    INNER_BLOCK = 96, /* so that what a tile reads of the right side stays in the first cache */
};

struct matrix {
    float *at;
    int64_t row_step, column_step; /* only a product's left side may have a column step other than 1 */
};

INLINE float *row_of(struct matrix m, int64_t row) { return m.at + row * m.row_step; }
INLINE struct matrix transposed(struct matrix m) { return (struct matrix){m.at, m.column_step, m.row_step}; }

/* The part of `m` that starts at this row and column. */
INLINE struct matrix from(struct matrix m, int64_t row, int64_t column) {
    return (struct matrix){row_of(m, row) + column * m.column_step, m.row_step, m.column_step};
}

/* Rows of an odd number of cache lines, so that the values of a column do not compete for one set of the cache. */
static struct matrix carve_matrix(struct arena *arena, int64_t rows, int64_t columns) {
    const int64_t step = columns > 64 ? round_up(columns, 16) | 16 : round_up(columns, LANES);
    return (struct matrix){carve(arena, round_up(rows, ROW_PAIR) * step * sizeof(float)), step, 1};
}

INLINE void clear(struct matrix m, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t at = 0; at < columns; at += LANES) store(row_of(m, row) + at, (floats){0});
}

/* `to` gets zeros up to a whole vector of columns. `columns` is a multiple of 4. */
static void transpose(struct matrix to, struct matrix m, int64_t rows, int64_t columns) {
    clear(from(to, 0, round_up(rows, LANES) - LANES), columns, LANES);
    for (int64_t row = 0; row < rows; row += 4)
        for (int64_t at = 0; at < columns; at += 4) {
            floats4 x[4] = {0};
            UNROLL for (int i = 0; i < 4; i++)
                if (row + i < rows) memcpy(&x[i], row_of(m, row + i) + at, sizeof x[i]);
            UNROLL for (int i = 0; i < 4; i++)
                memcpy(row_of(to, at + i) + row, &(floats4){x[0][i], x[1][i], x[2][i], x[3][i]}, sizeof x[i]);
        }
}

INLINE void product_tile(struct matrix out, struct matrix left, struct matrix right, int64_t inner, bool adds, int rows,
                         int vectors) {
    floats sums[TILE_ROWS][2];
    UNROLL for (int row = 0; row < rows; row++)
        UNROLL for (int v = 0; v < vectors; v++) sums[row][v] = adds ? load(row_of(out, row) + v * LANES) : (floats){0};
    for (int64_t k = 0; k < inner; k++)
        UNROLL for (int row = 0; row < rows; row++)
            UNROLL for (int v = 0; v < vectors; v++) sums[row][v] += *from(left, row, k).at * load(row_of(right, k) + v * LANES);
    UNROLL for (int row = 0; row < rows; row++)
        UNROLL for (int v = 0; v < vectors; v++) store(row_of(out, row) + v * LANES, sums[row][v]);
}

INLINE void product_panel(struct matrix out, struct matrix left, struct matrix right, int64_t rows, int64_t inner, bool adds,
                          int vectors) {
    int64_t row = 0;
    for (; row + TILE_ROWS <= rows; row += TILE_ROWS)
        product_tile(from(out, row, 0), from(left, row, 0), right, inner, adds, TILE_ROWS, vectors);
    if (rows - row == 4) product_tile(from(out, row, 0), from(left, row, 0), right, inner, adds, 4, vectors);
    if (rows - row == 2) product_tile(from(out, row, 0), from(left, row, 0), right, inner, adds, 2, vectors);
}

/* out = left . right, or with `adds`, out += left . right. `columns` is a multiple of LANES. */
static void multiply(struct matrix out, struct matrix left, struct matrix right, int64_t rows, int64_t inner, int64_t columns,
                     bool adds) {
    enum { ROW_BLOCK = 8 * TILE_ROWS };
    rows = round_up(rows, ROW_PAIR);
    for (int64_t row = 0; row < rows; row += ROW_BLOCK)
        for (int64_t k = 0; k < inner; k += INNER_BLOCK)
            for (int64_t at = 0; at < columns; at += 2 * LANES) {
                const int64_t height = least(ROW_BLOCK, rows - row), depth = least(INNER_BLOCK, inner - k);
                const struct matrix o = from(out, row, at), l = from(left, row, k), r = from(right, k, at);
                if (at + 2 * LANES <= columns) product_panel(o, l, r, height, depth, adds || k, 2);
                else product_panel(o, l, r, height, depth, adds || k, 1);
            }
}
