/* The screen: one pass over the features that settles every token whose best class leads by a wide margin. */

enum { LOOKAHEAD_BYTES = 16384 };

INLINE floats4 means_and_norms(struct worker *w, enum product kind, const char *const rows[GROUP]) {
    const struct problem *p = w->problem;
    const struct teacher *t = w->teacher;
    int64_t bytes = t->width * (kind == PLAIN ? 4 : 2), row_bytes = p->hidden * element_bytes(p);
    /* The next groups usually follow this one in memory. Spread their fetching over this group's arithmetic. */
    struct lookahead ahead = {(uintptr_t)w->group[w->grouped - 1].row + row_bytes + LOOKAHEAD_BYTES, w->lookahead_step};
    class_products(kind, rows, kind == PLAIN ? (void *)t->mu : t->coarse_mu, t->classes, bytes, ahead, w->per_class);
    return squared_norms(kind, rows, bytes);
}

static void screen_group(struct worker *w) {
    const struct problem *p = w->problem;
    const struct teacher *t = w->teacher;
    const bool coarse = screens_in_bfloat16(p);
    if (w->queued + w->grouped > QUEUE) empty_queue(w);

    const char *rows[GROUP] = {0};
    for (int i = 0; i < GROUP; i++) {
        if (i >= w->grouped) rows[i] = rows[0];
        else if (coarse || reads_in_place(p)) rows[i] = w->group[i].row;
        else rows[i] = float_row(p, w->group[i].row, w->group_rows + i * t->width);
    }
    floats4 norms = coarse ? means_and_norms(w, BFLOAT16_PAIRS, rows) : means_and_norms(w, PLAIN, rows);
    norms += TINY * t->hidden;

    floats4 best = (floats4){0} - INFINITY, second = best, total = {0};
    ints4 label = {0};
    for (int class = 0; class < t->classes; class++) {
        floats4 mean = w->per_class[class] += t->bias_mu[class];
        ints4 wins = mean > best;
        floats4 loser = CHOOSE(wins, best, mean);
        second = CHOOSE(loser > second, loser, second);
        best = CHOOSE(wins, mean, best);
        label = CHOOSE(wins, (ints4){0} + class, label);
        total += mean;
    }

    /* An upper bound on any logit's variance that costs one product a token, not one a class. */
    floats4 variance = norms * t->largest_variance + t->largest_bias_variance + TINY, lead = best - second;
    if (coarse) /* Cauchy-Schwarz bounds what rounding mu did to each of the two means */
        for (int i = 0; i < GROUP; i++) lead[i] -= 2 * t->coarse_error * sqrtf(norms[i]);
    ints4 sure = (lead > 0) & (lead * lead > 2 * p->screen_width * p->screen_width * variance) & (total * 0 == 0);

    for (int i = 0; i < w->grouped; i++) {
        if (sure[i]) {
            write_token(p, w->group[i].place, label[i], 1, false);
            continue;
        }
        int entry = w->queued++;
        w->queue[entry] = w->group[i];
        w->queue[entry].norm = sqrtf(norms[i]);
        if (!reads_in_place(p)) w->queue[entry].row = float_row(p, w->group[i].row, w->queue_rows + entry * t->width);
        for (int class = 0; class < t->classes; class++) w->means[entry * t->classes + class] = w->per_class[class][i];
    }
    w->grouped = 0;
}

/* How far to fetch ahead in each turn of class_products, so that one group fetches one group. */
static uintptr_t lookahead_step(const struct problem *p, const struct teacher *t) {
    int64_t turns = round_up(t->classes, CLASS_TILE) / CLASS_TILE * t->width / (screens_in_bfloat16(p) ? 2 * LANES : LANES);
    return round_up(GROUP * p->hidden * element_bytes(p), turns) / turns;
}
