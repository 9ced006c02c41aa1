/* The norm of each row of a gradient. The sums are in double, so that no loss scale overflows or underflows them. */

typedef double doubles __attribute__((vector_size(4 * LANES)));
typedef float half_floats __attribute__((vector_size(2 * LANES)));

static bool row_norms_work(const void *call, atomic_llong *next_task) {
    const struct row_draw d = *(const struct row_draw *)call;
    for (int64_t first; (first = atomic_fetch_add(next_task, NORM_ROWS)) < d.rows;)
        for (int64_t row = first; row < first + NORM_ROWS && row < d.rows; row++) {
            doubles squares[2] = {0};
            for (int64_t at = 0; at < d.width; at += LANES) {
                half_floats parts[2];
                store(parts, load_values(d.gradient, row * d.width + at, d.in_bf16));
                UNROLL for (int i = 0; i < 2; i++) {
                    doubles x = __builtin_convertvector(parts[i], doubles);
                    squares[i] += x * x;
                }
            }
            double sum = 0;
            UNROLL for (int lane = 0; lane < LANES / 2; lane++) sum += squares[0][lane] + squares[1][lane];
            d.norms[row] = sqrt(sum);
        }
    return true;
}
