"""An encoder that is laid out as BERT is, run on packed tokens. No score changes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tabs.models.batch import Batch
from tabs.models.products import in_common_shape
from tabs_kernels import encoder

Linear = Callable[..., Tensor]  # `products.linear` or its rough twin
_MODEL_TYPES = ("bert", "camembert", "electra", "roberta", "xlm-roberta")


def fits(model: Any) -> bool:
    config = model.config
    return (
        config.model_type in _MODEL_TYPES
        and not config.is_decoder
        and getattr(config, "position_embedding_type", "absolute") == "absolute"
        and not getattr(model.base_model.encoder.layer[0], "gradient_checkpointing", False)
    )


def word_features(model: Any, batch: Batch, linear: Linear) -> Tensor:
    """`[all words, hidden]`, as the model's classifier would get them."""
    packing, layers = encoder.Packing(batch.offsets, batch.tokens.device), model.base_model.encoder.layer
    positions = packing.grid.cells % packing.longest
    # `states` goes into the residual sums, and `inputs`, the same values, into the products.
    states = inputs = _embedded(model.base_model, in_common_shape(batch.tokens), in_common_shape(positions))
    for layer in layers:
        block = layer.attention.self
        qkv = linear(inputs, block.query, block.key, block.value)
        attended = encoder.attention(qkv, packing, block.num_attention_heads, _rate(block.dropout))
        if layer is layers[-1]:  # from here on no token reads another, so those without a tag can go
            words = in_common_shape(batch.first_tokens)
            states, attended = states.index_select(0, words), attended.index_select(0, words)
        states, inputs = _added(layer.attention.output, attended, states, linear)
        if model.config.hidden_act == "gelu":
            widened = linear(inputs, layer.intermediate.dense, with_gelu=True)
        else:
            widened = layer.intermediate.intermediate_act_fn(linear(inputs, layer.intermediate.dense))
        states, inputs = _added(layer.output, widened, states, linear)
    return model.dropout(states[: len(batch.first_tokens)])


def _embedded(base: Any, tokens: Tensor, positions: Tensor) -> Tensor:
    if (padding := base.embeddings.position_embeddings.padding_idx) is not None:  # RoBERTa counts from after it
        positions = positions + padding + 1
    states = base.embeddings(tokens[None], token_type_ids=torch.zeros_like(tokens)[None], position_ids=positions[None])
    return base.embeddings_project(states[0]) if hasattr(base, "embeddings_project") else states[0]


def _added(block: Any, values: Tensor, states: Tensor, linear: Linear) -> tuple[Tensor, Tensor]:
    return encoder.residual_norm(states, linear(values, block.dense), block.LayerNorm, _rate(block.dropout))


def _rate(dropout: nn.Dropout) -> float:
    return dropout.p if dropout.training else 0.0
