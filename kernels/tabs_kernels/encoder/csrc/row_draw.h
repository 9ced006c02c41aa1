/* From the rows' norms to their weights. reference.py states the rule. */

/* The added variance is the sum of (level - norm) * norm over the rows below the level. That is convex in the level,
   so Newton's steps from above reach it exactly, each with fewer rows than the last. */
static double highest_level(const struct row_draw *d, double allowed) {
    double level = INFINITY;
    for (;;) {
        double sum = 0, squares = 0;
        for (int64_t row = 0; row < d->rows; row++) {
            const double norm = d->norms[row] < level ? d->norms[row] : 0;
            sum += norm, squares += norm * norm;
        }
        const double next = (allowed + squares) / sum;
        if (!(next < level)) return level;
        level = next;
    }
}

static void weigh_rows(const struct row_draw *d) {
    double squares = 0, nonzero = 0, expected = 0;
    for (int64_t row = 0; row < d->rows; row++) squares += d->norms[row] * d->norms[row], nonzero += d->norms[row] != 0;
    const double level = highest_level(d, d->variance * squares);
    for (int64_t row = 0; row < d->rows; row++) expected += fmin(1, d->norms[row] / level);
    const bool takes_all = !isfinite(squares) || expected > d->most_drawn * nonzero;
    double reached = d->offset;
    for (int64_t row = 0; row < d->rows; row++) {
        const double chance = takes_all ? d->norms[row] != 0 : fmin(1, d->norms[row] / level);
        if (chance < 1) reached += chance;
        const bool is_hit = reached >= 1;
        reached -= is_hit;
        d->weights[row] = chance == 1 || is_hit ? 1 / chance : 0;
    }
}
