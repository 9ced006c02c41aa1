/* The screen: one pass over the features that settles every token whose best class leads by a wide margin. */

INLINE floats4 means_and_norms(struct worker *w, enum product kind, const char *const rows[GROUP]) {
    const struct problem *p = w->problem;
    const struct teacher *t = w->teacher;
    const int64_t bytes = t->width * (kind == PLAIN ? 4 : 2), row_bytes = p->hidden * element_bytes(p);
    const uintptr_t read = (uintptr_t)w->group[w->grouped - 1].row + row_bytes;
    struct lookahead ahead = reading_lookahead(&w->stream, read, GROUP * row_bytes, product_turns(t->classes, bytes), 40);
    class_products(kind, rows, kind == PLAIN ? (void *)t->mu : t->coarse_mu, t->classes, bytes, ahead, w->per_class);
    return squared_norms(kind, rows, bytes);
}

/* Settles or queues `count` tokens, from their products in w->per_class. */
INLINE void sort_out(struct worker *w, const struct token *tokens, int count, floats4 squared_norms) {
    const struct problem *p = w->problem;
    const struct teacher *t = w->teacher;
    floats4 best = (floats4){0} - INFINITY, second = best, norms;
    ints4 label = {0};
    for (int class = 0; class < t->classes; class++) {
        floats4 mean = w->per_class[class] += t->bias_mu[class];
        ints4 wins = mean > best;
        floats4 loser = CHOOSE(wins, best, mean);
        second = CHOOSE(loser > second, loser, second);
        best = CHOOSE(wins, mean, best);
        label = CHOOSE(wins, (ints4){0} + class, label);
    }

    squared_norms += TINY * t->hidden;
    for (int i = 0; i < GROUP; i++) norms[i] = sqrtf(squared_norms[i]);
    floats4 error = CHOOSE(norms < TAME, norms * t->error_per_norm + t->least_error, (floats4){0} + INFINITY);
    floats4 lead = best - second - 2 * (error + norms * (w->is_coarse ? t->coarse_error : 0));
    /* An upper bound on any logit's variance that costs one product a token, not one a class. */
    floats4 variance = squared_norms * t->largest_variance + t->largest_bias_variance;
    ints4 sure = (lead > 0) & (lead * lead > 2 * p->screen_width * p->screen_width * variance);

    for (int i = 0; i < count; i++) {
        if (sure[i]) {
            write_token(p, tokens[i].place, label[i], 1, false);
            continue;
        }
        int entry = w->queued++;
        w->queue[entry] = tokens[i];
        w->queue[entry].norm = norms[i], w->queue[entry].error = error[i];
        if (!reads_in_place(p)) w->queue[entry].row = float_row(p, tokens[i].row, w->queue_rows + entry * t->width);
        for (int class = 0; class < t->classes; class++) w->means[entry * t->classes + class] = w->per_class[class][i];
    }
    w->screened_since_trials += count;
}

/* A group's rows from `first` on: where they lie if `in_bfloat16`, and else as float32. */
INLINE void find_rows(struct worker *w, int first, bool in_bfloat16, const char *rows[GROUP]) {
    const struct problem *p = w->problem;
    rows[0] = NULL;
    for (int i = 0; i < GROUP; i++) {
        if (first + i >= w->grouped) rows[i] = rows[0];
        else if (in_bfloat16 || reads_in_place(p)) rows[i] = w->group[first + i].row;
        else rows[i] = float_row(p, w->group[first + i].row, w->group_rows + i * w->teacher->width);
    }
}

static void screen_on_vectors(struct worker *w) {
    const bool coarse = BF16_SCREEN && w->is_coarse;
    const char *rows[GROUP];
    find_rows(w, 0, coarse, rows);
    sort_out(w, w->group, w->grouped, coarse ? means_and_norms(w, BFLOAT16_PAIRS, rows) : means_and_norms(w, PLAIN, rows));
}

#if TILES
#include "tile_screen.h"
#else
INLINE void screen_on_tiles(struct worker *w) {}
#endif

static void screen_group(struct worker *w) {
    if (group_size(w) == GROUP) screen_on_vectors(w);
    else screen_on_tiles(w);
    w->grouped = 0;
    tend_queue(w);
}
