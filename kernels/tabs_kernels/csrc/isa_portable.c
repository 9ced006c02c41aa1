/* Four lanes of plain C, which compilers turn into SSE2 or NEON. */
#include "common.h"

#define KERNEL kernel_portable
#define KERNEL_NAME "portable"
#define LANES 4
#define DRAW_ROWS 5
#define BYTE_SCREEN 0
#define BF16_SCREEN 0
#define TILES 0
#include "kernels.h"
