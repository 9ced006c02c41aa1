/* One thread's scratch. Its size depends on the teacher, never on the tokens. */

/* The queue's front holds tried tokens that await the draws, and its back those that await their trials. Each
   part holds enough to repay a pass over its weight cache, and few enough to stay in L2. */
enum { MOST_TRIED = SMALL_CORE ? 48 : 96, MOST_UNTRIED = 128, QUEUE = MOST_TRIED + MOST_UNTRIED };

enum { LARGEST_GROUP = 16 }; /* a matrix tile's rows */

/* Where a class stands for one token. One that is on trial is out, unless the trial in int8 lets it in. */
enum standing { OUT, ON_TRIAL, IN };

struct token {
    const char *row;
    struct place place;
    float norm;
    float error; /* the most that rounding can have moved one of its logits; infinite beyond the tame range */
    int label;
    bool label_is_close; /* within that error of another class */
    bool on_trial;       /* some class is */
    bool contested;      /* by a class that is in */
};

/* A token's features rounded to bytes. */
struct byte_row {
    float scale;   /* of a product with the int8 cache */
    float margin;  /* what the rounding might do to a difference of two logits */
    uint32_t zero; /* the product with a weight cache of BYTE_ZERO */
};

/* The three highest logits under each of a vector's draws, and the classes of the first two. */
struct leaders {
    floats logits[3];
    ints classes[2];
};

struct worker {
    const struct problem *problem;
    struct teacher *teacher;
    int thread;
    struct stream stream;

    struct token group[LARGEST_GROUP]; /* on their way to the screen */
    int grouped;
    bool is_coarse;      /* the screen multiplies in bf16, which pays only while it settles most tokens */
    uint16_t *tile_rows; /* [LARGEST_GROUP, width] */
    float *group_rows;  /* [GROUP, width] */
    floats4 *per_class; /* [classes] */

    struct token queue[QUEUE]; /* not screened out: on their way to the draws */
    int tried, queued;
    int64_t screened_since_trials;
    float *queue_rows;       /* [QUEUE, width] */
    int8_t *bytes;           /* [QUEUE, width] */
    struct byte_row byte_rows[QUEUE];
    int16_t *shorts;         /* [QUEUE, width] */
    float *redrawn;          /* one draw of one class's weights */
    float *means, *spreads;  /* [QUEUE, classes]: the logits' means and standard deviations */
    uint8_t *standings;      /* [QUEUE, classes] */
    uint8_t *contenders;     /* [classes, QUEUE]: the queue's entries to draw each class for */
    uint8_t *contender_counts;
    floats *ceilings;        /* [QUEUE, draw vectors]: what a class on trial must stay below */
    struct leaders *leaders; /* [QUEUE, draw vectors] */

    int64_t open_sentence;         /* the one whose tag sequences are being hashed, or -1 */
    uint64_t hashes[MAX_DRAWS];    /* zero for a draw that gave the labels at mu */
    uint16_t tallies[MAX_CLASSES]; /* zero between tokens */
};

static size_t lay_out_worker(struct worker *w, char *base) {
    const struct teacher *t = w->teacher;
    struct arena arena = {base, 0};
    w->group_rows = carve(&arena, GROUP * t->width * sizeof(float));
    w->tile_rows = carve(&arena, has_tiles(t) * LARGEST_GROUP * round_up(t->width, 2 * LANES) * sizeof(uint16_t));
    w->per_class = carve(&arena, round_up(t->classes, CLASS_TILE) * sizeof(floats4));
    w->queue_rows = carve(&arena, reads_in_place(w->problem) ? 0 : QUEUE * t->width * sizeof(float));
    w->bytes = carve(&arena, BYTE_SCREEN * QUEUE * t->width);
    w->shorts = carve(&arena, !t->sample_logits * QUEUE * t->width * sizeof(int16_t));
    w->redrawn = carve(&arena, round_up(t->hidden + 1, ROW_UNIT) * sizeof(float));
    w->means = carve(&arena, QUEUE * t->classes * sizeof(float));
    w->spreads = carve(&arena, QUEUE * t->classes * sizeof(float));
    w->standings = carve(&arena, QUEUE * t->classes);
    w->contenders = carve(&arena, t->classes * QUEUE);
    w->contender_counts = carve(&arena, t->classes);
    w->ceilings = carve(&arena, QUEUE * draw_vectors(t) * sizeof(floats));
    w->leaders = carve(&arena, QUEUE * draw_vectors(t) * sizeof(struct leaders));
    return arena.used;
}

INLINE int group_size(const struct worker *w) { return has_tiles(w->teacher) && w->is_coarse ? LARGEST_GROUP : GROUP; }

INLINE void list_for_drawing(struct worker *w, int entry, int class) {
    w->contenders[class * QUEUE + w->contender_counts[class]++] = entry;
}

INLINE ints real_draws(const struct teacher *t, int vector) { return (ints)lane_numbers() < t->draws - vector * LANES; }
