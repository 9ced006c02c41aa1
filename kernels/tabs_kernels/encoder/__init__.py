"""What lies between an encoder layer's products, on packed rows: attention, GELU and the residual norm."""

from tabs_kernels.encoder.api import attention, gelu, residual_norm
from tabs_kernels.encoder.problem import Grid, Packing

__all__ = ["Grid", "Packing", "attention", "gelu", "residual_norm"]
