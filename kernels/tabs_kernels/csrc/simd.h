/* Vectors of LANES floats. The kernel is written once against these; each isa_*.c sets the width.
   Every intrinsic has a plain twin, so any width also builds for any processor. */

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

enum { SMALL_CORE = LANES < 16 }; /* without AVX-512, expect 16 registers and at most 512 KB of L2 */

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef uint64_t longs __attribute__((vector_size(4 * LANES)));
typedef uint16_t shorts __attribute__((vector_size(4 * LANES)));
typedef uint16_t halves __attribute__((vector_size(2 * LANES)));
typedef float floats4 __attribute__((vector_size(16)));
typedef int32_t ints4 __attribute__((vector_size(16)));

/* Comparisons give all ones or all zeros in each lane. */
#define CHOOSE(mask, yes, no) \
    ((__typeof__(yes))(((mask) & (__typeof__(mask))(yes)) | (~(mask) & (__typeof__(mask))(no))))

/* Stops the compiler from loading a value again for each of its uses: loads are the scarcer resource. */
#if defined(USE_AVX512) || defined(USE_AVX2)
#define KEEP_IN_REGISTER(value) __asm__("" : "+v"(value))
#else
#define KEEP_IN_REGISTER(value)
#endif

INLINE floats load(const void *from) {
    floats value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void store(void *to, floats value) { memcpy(to, &value, sizeof value); }

INLINE words lane_numbers(void) {
    words numbers = {0};
    UNROLL for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

/* b where either is NaN. */
INLINE floats larger(floats a, floats b) {
#if defined(USE_AVX512)
    return _mm512_max_ps(a, b);
#elif defined(USE_AVX2)
    return _mm256_max_ps(a, b);
#else
    return CHOOSE(a > b, a, b);
#endif
}

INLINE floats smaller(floats a, floats b) {
#if defined(USE_AVX512)
    return _mm512_min_ps(a, b);
#elif defined(USE_AVX2)
    return _mm256_min_ps(a, b);
#else
    return CHOOSE(a < b, a, b);
#endif
}

INLINE floats square_root(floats x) {
#if defined(USE_AVX512)
    return _mm512_sqrt_ps(x);
#elif defined(USE_AVX2)
    return _mm256_sqrt_ps(x);
#else
    for (int lane = 0; lane < LANES; lane++) x[lane] = sqrtf(x[lane]);
    return x;
#endif
}

INLINE bool any_lane(ints mask) {
#if defined(USE_AVX512)
    return _mm512_movepi32_mask((__m512i)mask);
#elif defined(USE_AVX2)
    return _mm256_movemask_ps((__m256)mask);
#else
    int any = 0;
    for (int lane = 0; lane < LANES; lane++) any |= mask[lane];
    return any;
#endif
}

INLINE longs multiply_low_halves(longs x, uint32_t factor) {
#if defined(USE_AVX512)
    return (longs)_mm512_mul_epu32((__m512i)x, _mm512_set1_epi32(factor));
#elif defined(USE_AVX2)
    return (longs)_mm256_mul_epu32((__m256i)x, _mm256_set1_epi32(factor));
#elif defined(__SSE2__) && LANES == 4
    return (longs)_mm_mul_epu32((__m128i)x, _mm_set1_epi32(factor));
#else
    for (int lane = 0; lane < LANES / 2; lane++) x[lane] = (uint64_t)(uint32_t)x[lane] * factor;
    return x;
#endif
}

/* Into the low halves. What is left in the high ones is not defined. */
INLINE longs high_halves(longs x) {
#if defined(USE_AVX512)
    return (longs)_mm512_shuffle_epi32((__m512i)x, _MM_PERM_CDAB); /* a shift would share a port with the products */
#else
    return x >> 32;
#endif
}

INLINE words join_low_halves(longs even, longs odd) {
#if defined(USE_AVX512)
    return (words)_mm512_mask_shuffle_epi32((__m512i)even, 0xAAAA, (__m512i)odd, _MM_PERM_CDAB);
#else
    return (words)((even & 0xFFFFFFFF) | odd << 32);
#endif
}

INLINE floats4 fold_to_four(floats x) {
#if defined(USE_AVX512)
    __m256 half = _mm512_castps512_ps256(x) + _mm512_extractf32x8_ps(x, 1);
    return _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
#elif defined(USE_AVX2)
    return _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
#else
    floats4 sum = {x[0], x[1], x[2], x[3]};
    for (int lane = 4; lane < LANES; lane++) sum[lane % 4] += x[lane];
    return sum;
#endif
}

/* The sum of each argument's lanes. */
INLINE floats4 four_sums(floats first, floats second, floats third, floats fourth) {
    floats4 a = fold_to_four(first), b = fold_to_four(second), c = fold_to_four(third), d = fold_to_four(fourth);
    floats4 ab = (floats4){a[0], b[0], a[1], b[1]} + (floats4){a[2], b[2], a[3], b[3]};
    floats4 cd = (floats4){c[0], d[0], c[1], d[1]} + (floats4){c[2], d[2], c[3], d[3]};
    return (floats4){ab[0], ab[1], cd[0], cd[1]} + (floats4){ab[2], ab[3], cd[2], cd[3]};
}

INLINE floats widen_bfloat16(halves x) {
#if defined(USE_AVX512)
    return (floats)((words)_mm512_cvtepu16_epi32((__m256i)x) << 16);
#elif defined(USE_AVX2)
    return (floats)((words)_mm256_cvtepu16_epi32((__m128i)x) << 16);
#else
    return (floats)(__builtin_convertvector(x, words) << 16);
#endif
}

INLINE floats widen_float16(halves x) {
#if defined(USE_AVX512)
    return _mm512_cvtph_ps((__m256i)x);
#elif defined(USE_AVX2)
    return _mm256_cvtph_ps((__m128i)x);
#else
    words bits = __builtin_convertvector(x, words), magnitude = bits & 0x7FFF;
    words normal = (magnitude << 13) + (112 << 23);
    words subnormal = (words)(__builtin_convertvector((ints)magnitude, floats) * 0x1p-24f);
    words value = CHOOSE(magnitude < 0x0400, subnormal, normal) | ((words)(magnitude >= 0x7C00) & 0x7F800000);
    return (floats)(value | (bits & 0x8000) << 16);
#endif
}

/* The lanes of a, then of b, each rounded to the nearest bf16 number. */
INLINE floats narrow_to_bfloat16(floats a, floats b) {
#if defined(USE_BF16)
    return (floats)_mm512_cvtne2ps_pbh(b, a);
#else
    halves both[2] = {__builtin_convertvector(((words)a + 0x8000) >> 16, halves), __builtin_convertvector(((words)b + 0x8000) >> 16, halves)};
    return load(both);
#endif
}

/* sum + a . b, where each lane of a and b holds two bf16 numbers. */
INLINE floats add_pair_products(floats sum, floats a, floats b) {
#if defined(USE_BF16)
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#else
    sum += (floats)((words)a & 0xFFFF0000) * (floats)((words)b & 0xFFFF0000);
    return sum + (floats)((words)a << 16) * (floats)((words)b << 16);
#endif
}

INLINE floats round_to_whole(floats x) { return (x + 0x1.8p23f) - 0x1.8p23f; } /* for |x| < 2^22 */

/* Stores LANES bytes. Every lane must fit in one. */
INLINE void store_bytes(int8_t *to, ints x) {
#if defined(USE_AVX512)
    _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8((__m512i)x));
#elif defined(USE_AVX2)
    __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
    _mm_storel_epi64((__m128i *)to, _mm_packs_epi16(shorts, shorts));
#else
    for (int lane = 0; lane < LANES; lane++) to[lane] = x[lane];
#endif
}

/* Stores LANES 16-bit numbers. Every lane must fit in one. */
INLINE void store_shorts(int16_t *to, ints x) {
#if defined(USE_AVX2)
    _mm_storeu_si128((__m128i *)to, _mm_packs_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1)));
#else
    const halves narrow = __builtin_convertvector(x, halves);
    memcpy(to, &narrow, sizeof narrow);
#endif
}

/* Each lane of a and b holds four bytes, unsigned in a and signed in b. Each 16-bit half of sum gains its two products,
   modulo 2^16. The two must add up within 16 bits. */
INLINE shorts add_byte_products(shorts sum, words a, words b) {
#if defined(USE_AVX512)
    return sum + (shorts)_mm512_maddubs_epi16((__m512i)a, (__m512i)b);
#elif defined(USE_AVX2)
    return sum + (shorts)_mm256_maddubs_epi16((__m256i)a, (__m256i)b);
#else
    words products[4];
    for (int i = 0; i < 4; i++) products[i] = (a >> 8 * i & 0xFF) * (words)((ints)(b << (24 - 8 * i)) >> 24);
    return sum + (shorts)(((products[0] + products[1]) & 0xFFFF) | (products[2] + products[3]) << 16);
#endif
}

INLINE bool runs_vnni(void) {
#if defined(USE_AVX512)
    return __builtin_cpu_supports("avx512vnni");
#else
    return false;
#endif
}

/* Each lane of a and b holds four bytes, unsigned in a and signed in b. It gains their four products. It needs VNNI. */
INLINE words add_four_byte_products(words sum, words a, words b) {
#if defined(USE_AVX512)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b)); /* an intrinsic would need a target of its own */
#else
    for (int i = 0; i < 4; i++) sum += (a >> 8 * i & 0xFF) * (words)((ints)(b << (24 - 8 * i)) >> 24);
#endif
    return sum;
}

/* Each lane of a and b holds two signed 16-bit numbers. It gains their two products, modulo 2^32. */
INLINE words add_short_products(words sum, words a, words b, bool has_vnni) {
    (void)has_vnni;
#if defined(USE_AVX512)
    if (!has_vnni) return sum + (words)_mm512_madd_epi16((__m512i)a, (__m512i)b);
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#elif defined(USE_AVX2)
    return sum + (words)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__SSE2__) && LANES == 4
    return sum + (words)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
    return sum + (words)((ints)(a << 16) >> 16) * (words)((ints)(b << 16) >> 16) + (words)((ints)a >> 16) * (words)((ints)b >> 16);
#endif
}

INLINE float lane_sum(floats x) {
    floats4 four = fold_to_four(x);
    return (four[0] + four[1]) + (four[2] + four[3]);
}

INLINE float lane_max(floats x) {
#if defined(USE_AVX512)
    return _mm512_reduce_max_ps(x);
#else
    UNROLL for (int half = LANES / 2; half; half /= 2)
        UNROLL for (int lane = 0; lane < half; lane++) x[lane] = x[lane + half] > x[lane] ? x[lane + half] : x[lane];
    return x[0];
#endif
}

/* exp(x) for x <= 0, and 0 below -87. */
INLINE floats exp_of_negative(floats x) {
    floats shifted = x * (float)M_LOG2E + 0x1.8p23f, n = shifted - 0x1.8p23f;
    floats r = x - n * 0.693359375f + n * 2.12194440e-4f; /* log(2) in two parts, the first exact in a product */
    floats series = 1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)))))));
    return CHOOSE(x < -87, (floats){0}, series * (floats)(((words)shifted + 127) << 23));
}

/* log(x * 2^-power) for positive, normal x. */
INLINE floats scaled_log(floats x, int power) {
    /* x = m * 2^exponent with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 atanh((m - 1) / (m + 1)). */
    ints bits = (ints)x;
    ints exponent = (bits - 0x3F3504F3) >> 23;
    floats m = (floats)(bits - exponent * (1 << 23));
    floats s = (m - 1) / (m + 1), s2 = s * s;
    floats series = s * (2 + s2 * (2.f / 3 + s2 * (2.f / 5 + s2 * (2.f / 7 + s2 * (2.f / 9)))));
    return __builtin_convertvector(exponent - power, floats) * (float)M_LN2 + series;
}
