"""An encoder's own layers on one long row of tokens, with an attention that keeps the sentences apart."""

from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor

from tabs.models.matmul import row_padding
from tabs.models.packed.tokens import NotPackable, Tokens
from tabs.models.packed.views import quick_layers, view_of

ATTENTION = "tabs_packed"
_UNSUPPORTED = ("softcap", "s_aux", "position_bias")


@dataclass
class _Sentences:
    tokens: Tokens
    were_kept_apart: bool = False


def encode(encoder: Any, tokens: Tokens, wanted: Tensor | None = None, in_int8: bool = False) -> Tensor:
    """The last hidden states of the tokens numbered in `wanted`, or of all."""
    view = view_of(encoder, swaps=quick_layers(tokens.ids.is_cpu, in_int8), attention=ATTENTION)
    return encode_view(view, tokens, wanted, in_int8)


def encode_view(view: Any, tokens: Tokens, wanted: Tensor | None = None, in_int8: bool = False) -> Tensor:
    """`encode`, for a view whose attention is `ATTENTION`."""
    given = {"input_ids": tokens.ids, "position_ids": tokens.positions, "token_type_ids": tokens.types}
    padded = row_padding(view, in_int8)
    inputs = {name: padded(part)[None] for name, part in given.items() if part is not None}
    sentences = _Sentences(tokens)
    states = view(**inputs, use_cache=False, tabs_sentences=sentences)[0].squeeze(0)
    if not sentences.were_kept_apart:
        raise NotPackable("it does not use transformers' attention interface")
    return states[: len(tokens.ids)] if wanted is None else states.index_select(0, wanted)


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
        raise NotPackable("its attention has a bias, a cap or a mask of its own")
    _, heads, rows, width = queries.shape
    if scaling is not None and abs(scaling * width**0.5 - 1) > 1e-9:
        queries = queries * (scaling * width**0.5)
    if (shared := heads // keys.shape[1]) > 1:
        keys, values = keys.repeat_interleave(shared, dim=1), values.repeat_interleave(shared, dim=1)
    # Under autocast, rotary embeddings leave queries and keys in fp32.
    qkv = torch.cat([part.to(values.dtype).transpose(1, 2) for part in (queries, keys, values)], dim=2)
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    tokens = tabs_sentences.tokens
    attended = tokens.attention(module, qkv.view(rows, -1), tokens.packing, heads, dropout, is_causal, sliding_window)
    tabs_sentences.were_kept_apart = True
    return attended.view(1, rows, heads, width), None


transformers.AttentionInterface.register(ATTENTION, _attend)
