"""An encoder layer's parts, on packed rows: attention, GELU, the residual norm, and rough products for a scan."""

from tabs_kernels.encoder.api import attention, gelu, has_int8_products, int8_linear, residual_norm
from tabs_kernels.encoder.problem import Grid, Packing

__all__ = ["Grid", "Packing", "attention", "gelu", "has_int8_products", "int8_linear", "residual_norm"]
