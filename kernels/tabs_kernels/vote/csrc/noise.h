/* The same epsilon as tabs_kernels/noise.py. */

enum { WEIGHT_STREAM, LOGIT_STREAM };
enum { MOST_GROUPS = 2 };

/* Each step is written for several values at once: one value's steps all wait for each other. */
#define EACH(count) UNROLL for (int i = 0; i < (count); i++)

/* Philox4x32-10. Each lane has a group of four columns and a draw. Each of `count` vectors is `stride` groups further on,
   and with a stride of 1 its lanes share their group.
   Words sit in the low halves of 64-bit lanes, even and odd lanes apart, so that a product needs no shuffling. */
INLINE void random_bits(uint64_t seed, int stream, int64_t row, words groups, words draws, const int count, uint32_t stride,
                        words *bits) {
    const longs zero = {0};
    longs c0[2 * MOST_GROUPS], c1[2 * MOST_GROUPS], c2[2 * MOST_GROUPS], c3[2 * MOST_GROUPS];
    EACH(2 * count) {
        c0[i] = (longs)(groups + i / 2 * stride), c1[i] = i % 2 ? high_halves((longs)draws) : (longs)draws;
        if (i % 2 && stride > 1) c0[i] = high_halves(c0[i]);
        c2[i] = zero + (uint32_t)row, c3[i] = zero + (uint32_t)(2 * (row >> 32) + stream);
    }
    uint32_t key0 = (uint32_t)seed, key1 = seed >> 32;
    UNROLL for (int round = 0; round < 10; round++) {
        EACH(2 * count) {
            longs product0 = multiply_low_halves(c0[i], 0xD2511F53), product2 = multiply_low_halves(c2[i], 0xCD9E8D57);
            c0[i] = high_halves(product2) ^ c1[i] ^ (uint64_t)key0, c1[i] = product2;
            c2[i] = high_halves(product0) ^ c3[i] ^ (uint64_t)key1, c3[i] = product0;
        }
        key0 += 0x9E3779B9, key1 += 0xBB67AE85;
    }
    EACH(count) {
        bits[4 * i] = join_low_halves(c0[2 * i], c0[2 * i + 1]), bits[4 * i + 1] = join_low_halves(c1[2 * i], c1[2 * i + 1]);
        bits[4 * i + 2] = join_low_halves(c2[2 * i], c2[2 * i + 1]), bits[4 * i + 3] = join_low_halves(c3[2 * i], c3[2 * i + 1]);
    }
}

INLINE floats radius_of(words bits) {
    return square_root(-2 * scaled_log(__builtin_convertvector((ints)(bits >> 8) + 1, floats), 24));
}

#if defined(USE_AVX512)
/* Box-Muller's second half. A table in registers has the nearest 32nd of a turn, and very short series do the rest. */
INLINE void turn(floats radius, words angle_bits, floats pair[2]) {
    static const float sines[40] = {
        0, 0.195090322f, 0.382683432f, 0.555570233f, 0.707106781f, 0.831469612f, 0.923879533f, 0.980785280f,
        1, 0.980785280f, 0.923879533f, 0.831469612f, 0.707106781f, 0.555570233f, 0.382683432f, 0.195090322f,
        0, -0.195090322f, -0.382683432f, -0.555570233f, -0.707106781f, -0.831469612f, -0.923879533f, -0.980785280f,
        -1, -0.980785280f, -0.923879533f, -0.831469612f, -0.707106781f, -0.555570233f, -0.382683432f, -0.195090322f,
        0, 0.195090322f, 0.382683432f, 0.555570233f, 0.707106781f, 0.831469612f, 0.923879533f, 0.980785280f,
    };
    const double unit = 2 * M_PI / (1 << 24), cubic = -1. / 6 + 7e-5; /* which makes up for the next term */
    const __m512i nearest = (__m512i)((angle_bits + (1 << 26)) >> 27);
    const floats table_sine = _mm512_permutex2var_ps(load(sines), nearest, load(sines + 16));
    const floats table_cosine = _mm512_permutex2var_ps(load(sines + 8), nearest, load(sines + 24));
    const floats x = __builtin_convertvector((ints)(angle_bits << 5) >> 13, floats), x2 = x * x;
    const floats sine = radius * x * ((float)unit + x2 * (float)(cubic * unit * unit * unit));
    const floats cosine = radius * (1 + x2 * ((float)(-unit * unit / 2) + x2 * (float)(unit * unit * unit * unit / 24)));
    pair[0] = table_cosine * cosine - table_sine * sine;
    pair[1] = table_sine * cosine + table_cosine * sine;
}
#else
/* Box-Muller's second half. The nearest quarter turn comes from the integer, so short Taylor series do the rest. */
INLINE void turn(floats radius, words angle_bits, floats pair[2]) {
    words quarter = angle_bits + (1 << 29); /* in the top two bits */
    floats x = __builtin_convertvector((ints)((angle_bits & ~0xFFu) << 2), floats) * (float)(M_PI / 0x1p33), x2 = x * x;
    floats sine = x + x * x2 * (-1.f / 6 + x2 * (1.f / 120 + x2 * (-1.f / 5040 + x2 * (1.f / 362880))));
    floats cosine = 1 + x2 * (-1.f / 2 + x2 * (1.f / 24 + x2 * (-1.f / 720 + x2 * (1.f / 40320))));

    ints swap = (quarter & 1 << 30) != 0;
    pair[0] = (floats)((words)(radius * CHOOSE(swap, sine, cosine)) ^ ((quarter + (1 << 30)) & 0x80000000));
    pair[1] = (floats)((words)(radius * CHOOSE(swap, cosine, sine)) ^ (quarter & 0x80000000));
}
#endif

INLINE void to_normals(const words bits[4], floats normals[4]) { EACH(2) turn(radius_of(bits[2 * i]), bits[2 * i + 1], normals + 2 * i); }

/* Columns 4 * group to 4 * group + 3 of one row, for LANES draws from first_draw on. */
INLINE void four_normals(uint64_t seed, int stream, int64_t row, uint32_t group, uint32_t first_draw, floats normals[4]) {
    words bits[4];
    random_bits(seed, stream, row, (words){0} + group, lane_numbers() + first_draw, 1, 1, bits);
    to_normals(bits, normals);
}

enum { ROW_UNIT = 4 * LANES * MOST_GROUPS };

/* One draw of a class's weights, with `columns` rounded up to a ROW_UNIT. */
static void row_of_normals(uint64_t seed, int class, uint32_t draw, int64_t columns, float *restrict row) {
    for (int64_t first = 0; first < columns; first += ROW_UNIT) {
        words bits[4 * MOST_GROUPS];
        floats normals[MOST_GROUPS][4];
        random_bits(seed, WEIGHT_STREAM, class, lane_numbers() + (uint32_t)(first / 4), (words){0} + draw, MOST_GROUPS, LANES, bits);
        for (int part = 0; part < MOST_GROUPS; part++) {
            to_normals(bits + 4 * part, normals[part]);
            float apart[4][LANES];
            memcpy(apart, normals[part], sizeof apart);
            for (int lane = 0; lane < LANES; lane++) EACH(4) row[first + 4 * (part * LANES + lane) + i] = apart[i][lane];
        }
    }
}
