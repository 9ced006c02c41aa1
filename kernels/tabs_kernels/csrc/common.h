/* What the module and the per-instruction-set kernels share. */
#pragma once

#include <float.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

/* Only Linux is known to grant matrix tiles, and only these compilers to assemble their instructions. */
#if defined(TABS_EMULATE_AVX512) || (defined(__x86_64__) && defined(__linux__) && (__GNUC__ >= 11 || __clang_major__ >= 12))
#define BUILDS_TILES 1
#else
#define BUILDS_TILES 0
#endif

enum { NO_LABEL = -100 };

#include "../crf/csrc/crf.h"
#include "../encoder/csrc/encoder.h"
#include "../vote/csrc/vote.h"

/* One thread's share of a call whose tasks the threads take in turn. False when out of memory. */
typedef bool tasks_work(const void *call, atomic_llong *next_task);

struct kernel {
    const char *name;
    bool has_tiles;
    /* Reuses or frees the teacher of an earlier call. NULL when out of memory. */
    struct teacher *(*prepare)(const struct kernel *, const struct problem *, struct teacher *earlier);
    /* One thread's share. False when out of memory. */
    bool (*work)(const struct problem *, struct teacher *, struct schedule *);
    tasks_work *crf_work, *attention_work, *gelu_work, *residual_work, *round_weights_work, *int8_linear_work, *row_norms_work;
};

extern const struct kernel kernel_portable, kernel_avx2, kernel_avx512, kernel_avx512_bf16, kernel_amx;

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t round_up(int64_t value, int64_t step) { return (value + step - 1) / step * step; }

/* Carves cache-aligned arrays out of one block. With a NULL base it only adds up their sizes. */
struct arena {
    char *base;
    size_t used;
};

static inline void *carve(struct arena *arena, size_t bytes) {
    void *start = arena->base ? arena->base + arena->used : NULL;
    arena->used += round_up(bytes, 64);
    return start;
}

/* Lets the functions between the two use further instructions, whatever the compiler's flags. */
#define PRAGMA(text) _Pragma(#text)
#if defined(__clang__)
#define BEGIN_TARGET(features) PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define END_TARGET PRAGMA(GCC pop_options)
#endif
