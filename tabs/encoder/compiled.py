"""A training pass as one compiled graph, in a few fixed shapes, so that a GPU can replay it without the host.

No GPU has run it, so `TABS_COMPILE=1` turns it on.
"""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from tabs.encoder import deberta, fused, one_row
from tabs.encoder.linear import Products
from tabs.encoder.tokens import Tokens, Wanted
from tabs.encoder.views import view_of

_PASSES: dict[str, Callable[..., list[Tensor]]] = {"fused": fused.encode, "packed": one_row.encode_view}
_MOST_GRAPHS = 256  # torch's limit of 8 is too few for texts of any length


def takes(path: str, encoder: Any) -> bool:
    is_traceable = path in _PASSES and encoder.config.model_type != deberta.MODEL_TYPE  # its buckets depend on values
    return os.environ.get("TABS_COMPILE") == "1" and is_traceable and encoder.training and torch.is_grad_enabled()


def encode(path: str, encoder: Any, tokens: Tokens, wanted: Tensor) -> Tensor:
    """The last hidden states of the tokens numbered in `wanted`."""
    view = view_of(encoder, attention=one_row.ATTENTION) if path == "packed" else encoder
    fixed = tokens.in_fixed_shape()
    _ = fixed.packing.grid  # made here, so that the graph has it as an input
    with torch.compiler.config.patch(recompile_limit=_MOST_GRAPHS):  # type: ignore[attr-defined]
        return _compiled(path, tokens.device.type == "cuda")(view, fixed, Products(), Wanted())[0].index_select(
            0, wanted
        )


@cache
def _compiled(path: str, with_cuda_graphs: bool) -> Callable[..., list[Tensor]]:
    mode = "reduce-overhead" if with_cuda_graphs else "default"
    return torch.compile(_PASSES[path], fullgraph=True, dynamic=False, mode=mode)
