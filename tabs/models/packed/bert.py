"""BERT's layers on packed tokens, with fused kernels between the products."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tabs.models.matmul import linear, row_padding
from tabs.models.packed.tokens import Tokens
from tabs.models.packed.views import quick_layers, view_of
from tabs_kernels import encoder as kernels

MODEL_TYPES = ("bert", "camembert", "electra", "roberta", "xlm-roberta")


def fits(encoder: Any) -> bool:
    config = encoder.config
    return (
        config.model_type in MODEL_TYPES
        and not config.is_decoder
        and getattr(config, "is_causal", False) is not True
        and getattr(config, "position_embedding_type", "absolute") == "absolute"
    )


def encode(encoder: Any, tokens: Tokens, wanted: Tensor | None = None, in_int8: bool = False) -> Tensor:
    """The last hidden states of the tokens numbered in `wanted`, or of all."""
    if tokens.ids.is_cpu:
        encoder = view_of(encoder, swaps=quick_layers(on_cpu=True, in_int8=in_int8))
    layers, padded = encoder.encoder.layer, row_padding(encoder, in_int8)
    # `states` goes into the residual sums, and `inputs`, the same values, into the products.
    states = inputs = embedded = _embedded(encoder, tokens, padded)
    for layer in layers:
        block = layer.attention.self
        qkv = linear(inputs, block.query, block.key, block.value)
        attended = tokens.attention(block, qkv, tokens.packing, block.num_attention_heads, _rate(block.dropout))
        if wanted is not None and layer is layers[-1]:  # from here on no token reads another
            rows = padded(wanted)
            states, attended = states.index_select(0, rows), attended.index_select(0, rows)
        states, inputs = _added(layer.attention.output, linear(attended, layer.attention.output.dense), states)
        if encoder.config.hidden_act == "gelu":
            widened = linear(inputs, layer.intermediate.dense, with_gelu=True)
        else:
            widened = layer.intermediate.intermediate_act_fn(linear(inputs, layer.intermediate.dense))
        states, inputs = _added(layer.output, linear(widened, layer.output.dense), states)
    return states[: len(tokens.ids if wanted is None else wanted)].to(embedded.dtype)


def _embedded(encoder: Any, tokens: Tokens, padded: Callable[[Tensor], Tensor]) -> Tensor:
    ids, positions = padded(tokens.ids), padded(tokens.positions)
    types = torch.zeros_like(ids) if tokens.types is None else padded(tokens.types)
    states = encoder.embeddings(ids[None], token_type_ids=types[None], position_ids=positions[None]).squeeze(0)
    return encoder.embeddings_project(states) if hasattr(encoder, "embeddings_project") else states


def _added(block: Any, values: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
    return kernels.residual_norm(states, values, block.LayerNorm, _rate(block.dropout))


def _rate(dropout: nn.Dropout) -> float:
    return dropout.p if dropout.training else 0.0
