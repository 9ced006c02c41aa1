#include "common.h"

#if defined(__x86_64__)
#define KERNEL kernel_avx2
#define KERNEL_NAME "avx2"
#define LANES 8
#define DRAW_ROWS 5
#define BYTE_SCREEN 1
#define BF16_SCREEN 0
#define TILES 0
#define USE_AVX2
BEGIN_TARGET("avx2,fma,f16c,prfchw")
#include "kernels.h"
END_TARGET
#endif
