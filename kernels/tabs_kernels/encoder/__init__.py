"""An encoder layer's parts, on packed rows: attention, GELU, the residual norm, int8 products and the draw of rows."""

from tabs_kernels.encoder.api import (
    attention,
    draw_by_count,
    draws_by_count,
    gelu,
    gelu_backward,
    has_int8_products,
    int8_linear,
    residual_norm,
    row_weights,
    takes_int8,
)
from tabs_kernels.encoder.plain_torch import without_cudnn_attention
from tabs_kernels.encoder.problem import Distances, Grid, Heads, Packing, RowDraw

__all__ = [
    "Distances",
    "Grid",
    "Heads",
    "Packing",
    "RowDraw",
    "attention",
    "draw_by_count",
    "draws_by_count",
    "gelu",
    "gelu_backward",
    "has_int8_products",
    "int8_linear",
    "residual_norm",
    "row_weights",
    "takes_int8",
    "without_cudnn_attention",
]
