/* Every kernel for one instruction set. The including file defines KERNEL, KERNEL_NAME, LANES, DRAW_ROWS, BYTE_SCREEN,
   BF16_SCREEN and TILES. */

#include "simd.h"
#if TILES
#include "tiles.h"
#endif
#include "../crf/csrc/kernel.h"
#include "../encoder/csrc/kernel.h"
#include "../vote/csrc/kernel.h"

#define FUNCTIONS \
    prepare, work, crf_work, attention_work, gelu_work, residual_work, round_weights_work, int8_linear_work, row_norms_work

const struct kernel KERNEL = {KERNEL_NAME, false, FUNCTIONS};
#if TILES
const struct kernel kernel_amx = {"amx", true, FUNCTIONS};
#endif
