/* Reading and writing fp32 or bf16, and dropout that is drawn again in the backward pass instead of being stored. */

INLINE floats load_values(const void *array, int64_t at, bool in_bf16) {
    if (!in_bf16) return load((const float *)array + at);
    halves narrow;
    memcpy(&narrow, (const uint16_t *)array + at, sizeof narrow);
    return widen_bfloat16(narrow);
}

INLINE void store_values(void *array, int64_t at, floats x, bool in_bf16) {
    if (!in_bf16) return store((float *)array + at, x);
    words rounded = ((words)x + 0x7FFF + ((words)x >> 16 & 1)) >> 16; /* to the nearest, ties to even */
    halves narrow = __builtin_convertvector(CHOOSE(x == x, rounded, (words){0} + 0x7FC0), halves);
    memcpy((uint16_t *)array + at, &narrow, sizeof narrow);
}

/* splitmix64 */
INLINE uint64_t row_key(const struct dropout *dropout, uint64_t row) {
    uint64_t x = dropout->seed + row * 0x9E3779B97F4A7C15;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
}

/* For the columns from `at` on: 0 where a value is dropped, and elsewhere what makes up for that. */
INLINE floats dropout_factors(const struct dropout *dropout, uint64_t key, int64_t at) {
    if (dropout->rate == 0) return (floats){0} + 1;
    words x = (lane_numbers() + (uint32_t)at) * 0x9E3779B9 + (uint32_t)key;
    x = (x ^ x >> 16) * 0x85EBCA6B; /* MurmurHash3's finaliser, with the key's other half let in */
    x = (x ^ x >> 13 ^ (uint32_t)(key >> 32)) * 0xC2B2AE35;
    ints is_kept = (ints)((x ^ x >> 16) >> 8) >= (int32_t)(dropout->rate * 0x1p24f);
    return CHOOSE(is_kept, (floats){0} + 1 / (1 - dropout->rate), (floats){0});
}
