/* Four tokens against every class: the means and variances of their logits. Lanes run along the hidden units. */

enum { GROUP = 4 };
enum product { PLAIN, SQUARED, BFLOAT16_PAIRS };

INLINE floats add_product(enum product kind, floats sum, floats a, floats b) {
    return kind == BFLOAT16_PAIRS ? add_pair_products(sum, a, b) : sum + a * b;
}

INLINE int64_t product_turns(int classes, int64_t bytes) {
    return round_up(classes, CLASS_TILE) / CLASS_TILE * bytes / (int64_t)sizeof(floats);
}

/* out[class][token]. Rows, the matrix's too, are `bytes` long. */
INLINE void class_products(enum product kind, const char *const rows[GROUP], const void *matrix, int classes,
                           int64_t bytes, struct lookahead ahead, floats4 *out) {
    for (int class = 0; class < classes; class += CLASS_TILE) {
        const char *weights = (const char *)matrix + class * bytes;
        floats sums[CLASS_TILE][GROUP] = {0};
        _Pragma("GCC unroll 2") for (int64_t at = 0; at < bytes; at += sizeof(floats)) {
            floats w[CLASS_TILE];
            UNROLL for (int c = 0; c < CLASS_TILE; c++) w[c] = load(weights + c * bytes + at);
            UNROLL for (int token = 0; token < GROUP; token++) {
                floats h = load(rows[token] + at);
                if (kind == SQUARED) h *= h;
                KEEP_IN_REGISTER(h);
                UNROLL for (int c = 0; c < CLASS_TILE; c++) sums[c][token] = add_product(kind, sums[c][token], h, w[c]);
            }
            fetch(&ahead);
        }
        UNROLL for (int c = 0; c < CLASS_TILE; c++)
            out[class + c] = four_sums(sums[c][0], sums[c][1], sums[c][2], sums[c][3]);
    }
}

INLINE floats4 squared_norms(enum product kind, const char *const rows[GROUP], int64_t bytes) {
    floats sums[2][GROUP] = {0}; /* two chains a token hide the latency of an addition */
    int64_t at = 0;
    for (; at + 2 * (int64_t)sizeof(floats) <= bytes; at += 2 * sizeof(floats))
        UNROLL for (int i = 0; i < 2 * GROUP; i++) {
            floats h = load(rows[i / 2] + at + i % 2 * sizeof(floats));
            sums[i % 2][i / 2] = add_product(kind, sums[i % 2][i / 2], h, h);
        }
    UNROLL for (int token = 0; token < GROUP; token++) {
        floats h = at < bytes ? load(rows[token] + at) : (floats){0};
        sums[0][token] = add_product(kind, sums[0][token] + sums[1][token], h, h);
    }
    return four_sums(sums[0][0], sums[0][1], sums[0][2], sums[0][3]);
}

/* Whether rows can be read where they lie. Others are widened or gathered into padded float32 copies. */
INLINE bool reads_in_place(const struct problem *p) {
    return p->feature_type == FLOAT32 && p->hidden_stride == 1 && p->hidden % LANES == 0;
}

INLINE int64_t element_bytes(const struct problem *p) { return p->feature_type == FLOAT32 ? 4 : 2; }

static const char *float_row(const struct problem *p, const char *row, float *copy) {
    if (reads_in_place(p)) return row;
    const int64_t hidden = p->hidden, stride = p->hidden_stride, in_whole_vectors = stride == 1 ? hidden - LANES + 1 : 0;
    const int type = p->feature_type;
    for (int64_t unit = 0; unit < hidden; unit += LANES) {
        floats wide = {0};
        halves narrow = {0};
        if (unit < in_whole_vectors) {
            if (type == FLOAT32) wide = load(row + 4 * unit);
            else memcpy(&narrow, row + 2 * unit, sizeof narrow);
        } else {
            for (int lane = 0; lane < LANES && unit + lane < hidden; lane++) {
                if (type == FLOAT32) wide[lane] = ((const float *)row)[(unit + lane) * stride];
                else narrow[lane] = ((const uint16_t *)row)[(unit + lane) * stride];
            }
        }
        store(copy + unit, type == FLOAT32 ? wide : type == FLOAT16 ? widen_float16(narrow) : widen_bfloat16(narrow));
    }
    return (const char *)copy;
}
