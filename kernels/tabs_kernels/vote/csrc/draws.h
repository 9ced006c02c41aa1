/* The draws, for the tokens that the screens left and only for the classes that might win them. Lanes are draws. */

INLINE void offer(struct worker *w, int entry, int vector, int class, floats logits) {
    struct leaders *top = &w->leaders[entry * draw_vectors(w->teacher) + vector];
    const floats best = top->logits[0], second = top->logits[1];
    const ints offered = (ints){0} + class;
    top->classes[1] = CHOOSE(logits > best, top->classes[0], CHOOSE(logits > second, offered, top->classes[1]));
    top->classes[0] = CHOOSE(logits > best, offered, top->classes[0]);
    top->logits[2] = larger(top->logits[2], smaller(logits, second));
    top->logits[1] = larger(second, smaller(logits, best));
    top->logits[0] = larger(logits, best);
}

/* A product's standard deviation is then at most SHORT_LENGTH * SHORT_STEPS, and 32 bits hold twelve times that. */
enum { SHORT_LENGTH = 32000 };

/* Rounds the entry's features to 16 bits, and adds to its error as round_to_bytes does. Without the screen, the width
   is that of Cauchy-Schwarz, which leaves nothing to chance. */
static void round_to_shorts(struct worker *w, int entry) {
    const struct teacher *t = w->teacher;
    struct token *token = &w->queue[entry];
    const float *h = (const float *)token->row, per_step = SHORT_LENGTH / token->norm;
    int16_t *shorts = w->shorts + entry * t->width;
    floats error = {0};
    for (int64_t unit = 0, width = t->width; unit < width; unit += LANES) {
        const floats exact = load(h + unit) * per_step, rounded = round_to_whole(exact);
        store_shorts(shorts + unit, __builtin_convertvector(rounded, ints));
        error += (exact - rounded) * (exact - rounded);
    }
    const float per_logit = sqrtf(lane_sum(error)) / SHORT_LENGTH + 0.52f / SHORT_STEPS;
    const float width = fminf((w->problem->screen_width + 1) * (float)M_SQRT1_2, sqrtf(t->hidden) + 8);
    token->error += width * per_logit * token->norm * t->largest_sigma;
}

/* Draws for each class's list of entries, and empties the lists. */
static void draw_weights(struct worker *w) {
    const struct teacher *t = w->teacher;
    const int vectors = draw_vectors(t);
    const float per_norm = t->largest_sigma / SHORT_STEPS / SHORT_LENGTH;
    words products[QUEUE + DRAW_ROWS][2];
    for (int class = 0; class < t->classes; w->contender_counts[class++] = 0)
        for (int vector = 0; vector < vectors && w->contender_counts[class]; vector += 2) {
            integer_products(w, SHORTS, class, vector, products);
            for (int at = 0; at < w->contender_counts[class]; at++) {
                const int entry = w->contenders[class * QUEUE + at];
                const float scale = w->queue[entry].norm * per_norm, mean = w->means[entry * t->classes + class];
                EACH(2) if (vector + i < vectors) {
                    const floats deviations = __builtin_convertvector((ints)products[at][i], floats) * scale;
                    offer(w, entry, vector + i, class, deviations + load(bias_panel(t, class, vector + i)) + mean);
                }
            }
        }
}

static void draw_logits(struct worker *w, int entry, const uint16_t *contenders, int count) {
    const struct teacher *t = w->teacher;
    const float *mean = w->means + entry * t->classes, *spread = w->spreads + entry * t->classes;
    for (int vector = 0; vector < draw_vectors(t); vector++)
        for (int i = 0; i < count;) {
            int group = contenders[i] / 4;
            floats normals[4];
            four_normals(t->seed, LOGIT_STREAM, w->queue[entry].place.voter, group, vector * LANES, normals);
            for (; i < count && contenders[i] / 4 == group; i++) {
                int class = contenders[i];
                offer(w, entry, vector, class, mean[class] + spread[class] * normals[class % 4]);
            }
        }
}
