/* The same epsilon as tabs_kernels/noise.py, a draw in each lane. */

enum { WEIGHT_STREAM, LOGIT_STREAM };

INLINE void box_muller(words radius_bits, words angle_bits, floats pair[2]) {
    floats radius = square_root(-2 * scaled_log(__builtin_convertvector((ints)(radius_bits >> 8) + 1, floats), 24));

    /* The nearest quarter turn comes from the integer, so short Taylor series do the rest. */
    ints turn = (ints)(angle_bits >> 8), quarter = (turn + (1 << 21)) >> 22;
    floats x = __builtin_convertvector(turn - (quarter << 22), floats) * (float)(2 * M_PI / (1 << 24)), x2 = x * x;
    floats sine = x + x * x2 * (-1.f / 6 + x2 * (1.f / 120 + x2 * (-1.f / 5040 + x2 * (1.f / 362880))));
    floats cosine = 1 + x2 * (-1.f / 2 + x2 * (1.f / 24 + x2 * (-1.f / 720 + x2 * (1.f / 40320))));

    ints swap = (quarter & 1) != 0;
    pair[0] = (floats)((words)(radius * CHOOSE(swap, sine, cosine)) ^ ((words)(quarter + 1) & 2) << 30);
    pair[1] = (floats)((words)(radius * CHOOSE(swap, cosine, sine)) ^ ((words)quarter & 2) << 30);
}

/* Columns 4 * group to 4 * group + 3 of one row, for LANES draws from first_draw on. */
INLINE void four_normals(uint64_t seed, int stream, int64_t row, uint32_t group, int first_draw, floats normals[4]) {
    words zero = {0};
    words c0 = zero + group, c1 = lane_numbers() + (uint32_t)first_draw;
    words c2 = zero + (uint32_t)row, c3 = zero + (uint32_t)(2 * (row >> 32) + stream);
    uint32_t key0 = (uint32_t)seed, key1 = seed >> 32;
    UNROLL for (int round = 0; round < 10; round++) {
        words high0, low0, high2, low2;
        multiply_wide(c0, 0xD2511F53, &high0, &low0);
        multiply_wide(c2, 0xCD9E8D57, &high2, &low2);
        c0 = high2 ^ c1 ^ key0, c1 = low2;
        c2 = high0 ^ c3 ^ key1, c3 = low0;
        key0 += 0x9E3779B9, key1 += 0xBB67AE85;
    }
    box_muller(c0, c1, normals);
    box_muller(c2, c3, normals + 2);
}
