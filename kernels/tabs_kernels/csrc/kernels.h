/* Every kernel for one instruction set. The including file defines KERNEL, KERNEL_NAME, LANES, DRAW_ROWS, BYTE_SCREEN
   and BF16_SCREEN. */

#include "simd.h"
#include "../chain/csrc/kernel.h"
#include "../encoder/csrc/kernel.h"
#include "../vote/csrc/kernel.h"

const struct kernel KERNEL = {
    KERNEL_NAME, prepare, work, chain_work, attention_work, gelu_work, residual_work, round_weights_work, rounded_work,
};
