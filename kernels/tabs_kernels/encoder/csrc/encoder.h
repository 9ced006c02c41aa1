/* One call on the packed rows of an encoder layer. With `gradient` it is the backward pass. Optional arrays are NULL. */

enum { NORM_ROWS = 32 }; /* to a task, whatever the threads, so that the sums' order is fixed */

struct dropout {
    uint64_t seed;
    float rate;
};

struct attention {
    int64_t windows, longest;
    int64_t heads, key_heads, width; /* several heads may share one of keys and values. `width` is a multiple of 16 */
    int64_t behind, ahead;           /* how many rows a query reaches on either side */
    int64_t buckets;                 /* of distances; 0 without them. With them, no heads share and every row is in reach */
    float scale;                     /* of the scores */
    int in_bf16;                     /* `qkv`, `gradient` and `result` */
    struct dropout dropout;
    const int64_t *offsets;   /* [windows + 1] */
    const uint8_t *is_key;    /* [rows], optional: the rows that are attended to. Each window has one, and all are in reach */
    const void *qkv;          /* [rows, heads + 2 * key_heads, width] */
    const void *gradient;     /* [rows, heads, width] */
    void *result;             /* like `gradient`; in the backward pass, like `qkv` and filled with zeros */
    const int32_t *bucket_of; /* [2 * longest - 1], never falling: by the query's row minus the key's, from 1 - longest */
    const float *distances;   /* [buckets, 2, heads, width]: each bucket's query and key */
    float *of_distances;      /* their gradient */
};

/* LayerNorm(states + dropout(values)) */
struct residual {
    int64_t rows, width; /* a multiple of 16 */
    int in_bf16;         /* `values`, and the copy of the result for the next product */
    float epsilon;
    struct dropout dropout;
    const float *weight, *bias;
    float *normalised, *scales; /* [rows, width] and [rows]: written forward, read backward */
    float *states;              /* read forward; backward, their gradient is written */
    void *values;               /* the same */
    float *result;              /* written forward; backward, its gradient is read */
    void *result_copy;          /* the same, in bf16 */
    float *gradient;            /* [tasks, 2, width]: each task's part for the weight and the bias */
};

struct gelu {
    int64_t count; /* a multiple of 16 */
    int in_bf16;
    const void *values, *gradient;
    void *result;
};

/* Draws rows of a gradient, with chances in proportion to their norms. */
struct row_draw {
    int64_t rows, width; /* a multiple of 16 */
    int in_bf16;
    double variance; /* what the draw may add, as a share of the gradient's squared norm, times the share of rows spared */
    double offset;   /* uniform in [0, 1): it places all draws */
    const void *gradient;
    double *norms;  /* [rows]: written first and then read */
    float *weights; /* [rows]: one over the chance, or 0 for a row that is not drawn */
};

/* values × weightᵀ + bias, in int8 */
struct int8_linear {
    int64_t rows, inputs, outputs;                   /* `outputs` is a multiple of 64 */
    int values_are_transposed, weight_is_transposed; /* in memory. The contiguous side of each is a multiple of 16 */
    int threads;                                     /* the result does not depend on them */
    int at_random;                                   /* else they are rounded to the nearest step */
    uint64_t seed;                                   /* one half for the values, and one for the weights */
    const float *values, *weight, *bias;             /* `bias` is optional */
    int8_t *weight_bytes;               /* for `inputs` rounded up to 16. With the next two, written first and then read */
    float *weight_scales, *weight_sums; /* [outputs] */
    float *result;
};
