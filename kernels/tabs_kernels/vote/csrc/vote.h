/* What the module and the vote kernels share. */

enum { MAX_DRAWS = 256, MAX_CLASSES = 512 };
enum feature_type { FLOAT32, FLOAT16, BFLOAT16 };

/* One call. Optional inputs are NULL. Without lengths or offsets, sentences are rows of tokens / sentences slots. */
struct problem {
    const char *features;
    int feature_type;
    int64_t sentence_stride, token_stride, hidden_stride; /* in elements */
    int64_t sentences, tokens, hidden;
    int classes, draws;
    const float *mu, *rho, *bias_mu, *bias_rho;
    const int64_t *student_labels, *lengths, *offsets;
    const uint8_t *mask;
    uint64_t seed;
    int sure_count;
    float screen_width;
    int sample_logits;

    int64_t *labels;
    float *token_frequency;
    uint8_t *token_disagrees;
    float *frequency;
    uint8_t *disagrees, *selected;
};

/* A place between two sentences. */
struct place {
    int64_t sentence, slot, voter; /* voter counts the voting tokens before it */
};

/* Hands out runs of whole sentences, so that no two threads write to one. */
struct schedule {
    pthread_mutex_t lock;
    struct place next;
    int threads;
    atomic_int started;
};

/* The teacher, laid out for one instruction set. It outlives the call, so that a scan draws its weights once. */
struct teacher {
    const struct kernel *kernel;
    int64_t hidden, width; /* width is hidden, padded with zeros to whole vectors */
    int classes, draws, sample_logits;
    uint64_t seed;
    size_t bytes;

    float *mu, *rho, *sigma, *variance; /* [classes, width] */
    float *bias_mu, *bias_sigma;  /* [classes] */
    float largest_variance, largest_bias_variance;
    bool even_variance; /* all are near the largest, so the bound that it gives is tight */
    float error_per_norm, least_error; /* float32 moves a logit by at most the first times |h|, plus the second */
    bool is_coarse;      /* the screen can multiply in bf16 */
    bool on_tiles;       /* and does so on matrix tiles */
    uint16_t *coarse_mu; /* mu in bf16 */
    uint32_t *tile_mu;   /* the same for matrix tiles: [classes / 16, width / 2, 16], two hidden units to a word */
    float coarse_error;  /* what that adds to error_per_norm */

    /* sigma * epsilon, drawn on demand */
    uint32_t *weight_cache;          /* in 16 bits, two hidden units to a lane: [classes, draws / lanes, width / 2, lanes] */
    uint32_t *int8_cache;     /* in int8, four to a lane: [classes, draws / lanes, width / 4, lanes] */
    float *bias_cache;        /* [classes, draws / lanes, lanes] */
    float largest_sigma;     /* which sets the steps of the first two */
    atomic_int *panel_states; /* [classes, draws / lanes] */
};
