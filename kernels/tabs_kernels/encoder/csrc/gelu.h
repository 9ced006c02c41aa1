/* x Φ(x), with the normal distribution's tail from Abramowitz and Stegun's 7.1.26, which is within 1e-7. */

enum { GELU_VALUES = 1 << 14 }; /* to a task */

static bool gelu_work(const void *call, atomic_llong *next_task) {
    const struct gelu g = *(const struct gelu *)call;
    for (int64_t first; (first = atomic_fetch_add(next_task, GELU_VALUES)) < g.count;)
        for (int64_t at = first; at < first + GELU_VALUES && at < g.count; at += LANES) {
            floats x = load_values(g.values, at, g.in_bf16), bell = exp_of_negative(-0.5f * x * x);
            floats t = 1 / (1 + (float)(0.3275911 * M_SQRT1_2) * larger(x, -x));
            floats series = 0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
            floats tail = 0.5f * t * series * bell, below = CHOOSE(x < 0, tail, 1 - tail);
            floats slope = below + x * bell * (float)(0.5 * M_2_SQRTPI * M_SQRT1_2);
            store_values(g.result, at, g.gradient ? load_values(g.gradient, at, g.in_bf16) * slope : x * below, g.in_bf16);
        }
    return true;
}
