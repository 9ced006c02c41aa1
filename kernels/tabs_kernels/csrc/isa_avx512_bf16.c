#include "common.h"

#define KERNEL kernel_avx512_bf16
#define KERNEL_NAME "avx512_bf16"
#define LANES 16
#define DRAW_ROWS 8
#define BYTE_SCREEN 1
#define BF16_SCREEN 1
#define TILES BUILDS_TILES

#if defined(TABS_EMULATE_AVX512) /* the same 16 lanes from plain C, so that any processor can test them */
#include "kernels.h"
#elif defined(__x86_64__)
#define USE_AVX512
#define USE_BF16
#define USE_TILES
BEGIN_TARGET("avx512f,avx512dq,avx512bw,avx512vl,fma,avx512bf16,prfchw")
#include "kernels.h"
END_TARGET
#endif
