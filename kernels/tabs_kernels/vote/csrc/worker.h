/* One thread's scratch. Its size depends on the teacher, never on the tokens. */

enum { QUEUE = 96 }; /* enough tokens to repay a pass over the bank, few enough to stay in L2 */

struct token {
    const char *row;
    struct place place;
    int label;
    bool broken;
};

struct worker {
    const struct problem *problem;
    struct teacher *teacher;

    struct token group[GROUP]; /* on their way to the screen */
    int grouped;
    uintptr_t lookahead_step;
    float *group_rows;  /* [GROUP, width] */
    floats4 *per_class; /* [classes] */

    struct token queue[QUEUE]; /* not screened out: on their way to the draws */
    int queued;
    float *queue_rows;       /* [QUEUE, width] */
    float *means, *spreads;  /* [QUEUE, classes]: the logits' means and standard deviations */
    uint8_t *contenders;     /* [classes, QUEUE]: the queue's entries that each class might win */
    uint8_t *contender_counts;
    floats *best_logits;     /* [QUEUE, draw vectors] */
    ints *best_classes;      /* [QUEUE, draw vectors] */
    floats *poison;          /* [QUEUE]: zero while every drawn logit is finite */

    int64_t open_sentence;         /* the one whose tag sequences are being hashed, or -1 */
    uint64_t hashes[MAX_DRAWS];    /* zero for a draw that gave the labels at mu */
    uint16_t tallies[MAX_CLASSES]; /* zero between tokens */
};

static size_t lay_out_worker(struct worker *w, char *base) {
    const struct teacher *t = w->teacher;
    struct arena arena = {base, 0};
    w->group_rows = carve(&arena, GROUP * t->width * sizeof(float));
    w->per_class = carve(&arena, round_up(t->classes, CLASS_TILE) * sizeof(floats4));
    w->queue_rows = carve(&arena, reads_in_place(w->problem) ? 0 : QUEUE * t->width * sizeof(float));
    w->means = carve(&arena, QUEUE * t->classes * sizeof(float));
    w->spreads = carve(&arena, QUEUE * t->classes * sizeof(float));
    w->contenders = carve(&arena, t->classes * QUEUE);
    w->contender_counts = carve(&arena, t->classes);
    w->best_logits = carve(&arena, QUEUE * draw_vectors(t) * sizeof(floats));
    w->best_classes = carve(&arena, QUEUE * draw_vectors(t) * sizeof(ints));
    w->poison = carve(&arena, QUEUE * sizeof(floats));
    return arena.used;
}
