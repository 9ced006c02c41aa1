/* From the rows' norms to their weights. reference.py states the rule. */

enum { LEVELS = 256, LEVELS_TO_A_HALVING = 16 }; /* as in problem.py */

/* 0 if no level will do. */
static double highest_level(const struct row_draw *d) {
    double squares = 0, nonzero = 0, largest = 0;
    for (int64_t row = 0; row < d->rows; row++) {
        const double norm = d->norms[row];
        squares += norm * norm, nonzero += norm != 0, largest = norm > largest ? norm : largest;
    }
    for (int step = 0; step < LEVELS && squares > 0 && isfinite(squares); step++) {
        const double level = largest * exp2(-(double)step / LEVELS_TO_A_HALVING);
        double added = 0, shortfall = 0;
        for (int64_t row = 0; row < d->rows; row++) {
            const double norm = d->norms[row], below = norm > 0 && norm < level ? level - norm : 0;
            added += below * norm, shortfall += below;
        }
        if (added <= d->variance * squares * shortfall / level / nonzero) return level;
    }
    return 0;
}

static void weigh_rows(const struct row_draw *d) {
    const double level = highest_level(d);
    double reached = d->offset;
    for (int64_t row = 0; row < d->rows; row++) {
        const double chance = level > 0 ? fmin(1, d->norms[row] / level) : d->norms[row] != 0;
        if (chance < 1) reached += chance;
        const bool is_hit = reached >= 1;
        reached -= is_hit;
        d->weights[row] = chance == 1 || is_hit ? 1 / chance : 0;
    }
}
