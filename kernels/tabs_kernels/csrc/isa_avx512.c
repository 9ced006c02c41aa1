#include "common.h"

#define KERNEL kernel_avx512
#define KERNEL_NAME "avx512"
#define LANES 16
#define DRAW_ROWS 8
#define BYTE_SCREEN 1
#define BF16_SCREEN 0
#define TILES 0

#if defined(TABS_EMULATE_AVX512) /* the same 16 lanes from plain C, so that any processor can test them */
#include "kernels.h"
#elif defined(__x86_64__)
#define USE_AVX512
BEGIN_TARGET("avx512f,avx512dq,avx512bw,avx512vl,fma,prfchw")
#include "kernels.h"
END_TARGET
#endif
