/* The encoder's kernels for one instruction set. */

#include "values.h"
#include "products.h"
#include "head.h"
#include "distances.h"
#include "attention.h"
#include "gelu.h"
#include "residual.h"
#include "int8_linear.h"
#include "row_norms.h"
