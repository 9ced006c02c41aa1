"""The packed path: an encoder's own layers on one long row, with an attention that keeps the sentences apart."""

from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor

from tabs.encoder.linear import Products
from tabs.encoder.tokens import CannotSpeedUp, Tokens, Wanted, listed_states
from tabs.encoder.views import own_forward, view_of
from tabs_kernels.encoder import Heads, Packing, attention

ATTENTION = "tabs_packed"
_UNSUPPORTED = ("softcap", "s_aux", "position_bias")


@dataclass
class _Sentences:
    packing: Packing
    were_kept_apart: bool = False


def encode(encoder: Any, tokens: Tokens, products: Products, wanted: Wanted) -> list[Tensor]:
    return encode_view(view_of(encoder, products=products, attention=ATTENTION), tokens, products, wanted)


def encode_view(view: Any, tokens: Tokens, products: Products, wanted: Wanted) -> list[Tensor]:
    """`encode`, for a view whose attention is `ATTENTION`."""
    sentences = _Sentences(tokens.packing)
    flags = {"use_cache": False, "output_hidden_states": wanted.hidden_states, "return_dict": True}
    output = own_forward(view, **tokens.as_one_row(view), **flags, tabs_sentences=sentences)
    if not sentences.were_kept_apart:
        raise CannotSpeedUp("it does not use transformers' attention interface")
    return wanted.picked([part.squeeze(0) for part in listed_states(output)], len(tokens.positions))


def _attend(
    module: Any,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    attention_mask: Tensor | None,
    *,
    tabs_sentences: _Sentences,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    is_causal: bool | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """From `[1, heads, rows, width]` to `[1, rows, heads, width]`. Keys and values may have fewer heads."""
    if attention_mask is not None or any(others.get(name) is not None for name in _UNSUPPORTED):
        raise CannotSpeedUp("its attention has a bias, a cap or a mask of its own")
    _, count, rows, width = queries.shape
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    heads = Heads(count, keys.shape[1], width, scaling or width**-0.5, dropout, is_causal, sliding_window)
    # Under autocast, rotary embeddings leave queries and keys in fp32.
    qkv = torch.cat([part.to(values.dtype).transpose(1, 2) for part in (queries, keys, values)], dim=2)
    attended = attention(qkv.view(rows, -1), tabs_sentences.packing, heads)
    tabs_sentences.were_kept_apart = True
    return attended.view(1, rows, count, width), None


transformers.AttentionInterface.register(ATTENTION, _attend)
