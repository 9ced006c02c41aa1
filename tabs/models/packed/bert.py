"""BERT's layers on packed tokens, with fused kernels between the products."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tabs.models.matmul import autocast_type, linears, row_padding
from tabs.models.packed.tokens import Tokens
from tabs.models.packed.views import quick_layers, view_of
from tabs_kernels import encoder as kernels
from tabs_kernels.encoder import mixed_precision

MODEL_TYPES = ("bert", "camembert", "electra", "roberta", "xlm-roberta")
_LAYERS_TO_A_CAST = 6  # the gradients of so many arrive together, which several processes must wait for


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
    if tokens.ids.is_cpu and not torch.compiler.is_compiling():
        encoder = view_of(encoder, swaps=quick_layers(on_cpu=True, in_int8=in_int8))
    layers, padded = encoder.encoder.layer, row_padding(encoder, in_int8)
    # `states` goes into the residual sums, and `inputs`, the same values, into the products.
    states = embedded = _embedded(encoder, tokens, padded)
    inputs = states.to(autocast_type(states.device) or states.dtype) if states.dtype == torch.float32 else states
    masks = _dropout_masks(layers, states, inputs)
    for layer, (to_qkv, mix, widen, narrow) in zip(layers, _products(layers, tokens), strict=True):
        block = layer.attention.self
        attended = tokens.attention(
            block, to_qkv(inputs), tokens.packing, block.num_attention_heads, _rate(block.dropout)
        )
        if wanted is not None and layer is layers[-1]:  # from here on no token reads another
            rows = padded(wanted)
            states, attended = states.index_select(0, rows), attended.index_select(0, rows)
        states, inputs = _added(layer.attention.output, mix(attended), states, next(masks))
        activated = kernels.gelu if encoder.config.hidden_act == "gelu" else layer.intermediate.intermediate_act_fn
        states, inputs = _added(layer.output, narrow(activated(widen(inputs))), states, next(masks))
    return states[: len(tokens.ids if wanted is None else wanted)].to(embedded.dtype)


def _products(layers: Any, tokens: Tokens) -> Iterator[list[Callable[..., Tensor]]]:
    """Each layer's four linear maps, in the order of their use."""
    for first in range(0, len(layers), _LAYERS_TO_A_CAST):
        groups = [group for layer in list(layers)[first : first + _LAYERS_TO_A_CAST] for group in _linear_layers(layer)]
        pairs = zip(groups, linears(groups, tokens.ids.device), strict=True)
        found: list[Callable[..., Tensor]] = [partial(tokens.product, group[0], linear) for group, linear in pairs]
        yield from (found[at : at + 4] for at in range(0, len(found), 4))


def _linear_layers(layer: Any) -> list[list[nn.Module]]:
    block = layer.attention.self
    later = layer.attention.output, layer.intermediate, layer.output
    return [[block.query, block.key, block.value], *([part.dense] for part in later)]


def _embedded(encoder: Any, tokens: Tokens, padded: Callable[[Tensor], Tensor]) -> Tensor:
    ids, positions = padded(tokens.ids), padded(tokens.positions)
    types = torch.zeros_like(ids) if tokens.types is None else padded(tokens.types)
    states = encoder.embeddings(ids[None], token_type_ids=types[None], position_ids=positions[None]).squeeze(0)
    return encoder.embeddings_project(states) if hasattr(encoder, "embeddings_project") else states


def _dropout_masks(layers: Any, states: Tensor, inputs: Tensor) -> Iterator[Tensor | None]:
    """For each residual sum in turn. They are drawn beforehand only under a GPU's autocast."""
    rates = [_rate(block.dropout) for layer in layers for block in (layer.attention.output, layer.output)]
    is_mixed = states.dtype == layers[0].output.LayerNorm.weight.dtype != inputs.dtype
    if states.is_cpu or torch.compiler.is_compiling() or not (is_mixed and 0 < min(rates) == max(rates) < 1):
        return iter([None] * len(rates))
    return iter(mixed_precision.dropout_masks(len(rates), states, rates[0]))


def _added(block: Any, values: Tensor, states: Tensor, kept: Tensor | None) -> tuple[Tensor, Tensor]:
    if kept is None:
        return kernels.residual_norm(states, values, block.LayerNorm, _rate(block.dropout))
    return mixed_precision.residual_norm(states, values, block.LayerNorm, _rate(block.dropout), kept)


def _rate(dropout: nn.Dropout) -> float:
    return dropout.p if dropout.training else 0.0
