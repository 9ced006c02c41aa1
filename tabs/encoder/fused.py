"""The fused path: BERT's layers on packed tokens, with our kernels between the products."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import torch
from torch import Tensor, nn

from tabs.encoder import deberta
from tabs.encoder.linear import Products, feed_forward, linear
from tabs.encoder.matmul import Weights, autocast_type, joined_weights, spare_rows, with_spare_rows
from tabs.encoder.tokens import Tokens, Wanted
from tabs.encoder.views import quick_view
from tabs_kernels import encoder as kernels
from tabs_kernels.encoder import Heads, mixed_precision

MODEL_TYPES = ("bert", "camembert", "electra", "layoutlm", "roberta", "xlm-roberta")
_LAYERS_TO_A_CAST = 6  # the gradients of so many arrive together, which several processes must wait for


@dataclass
class _Map:
    """Linear layers with one input, whose outputs stand side by side."""

    layers: list[nn.Module]
    weights: Weights | None  # None for adapters

    def __call__(self, values: Tensor, products: Products) -> Tensor:
        if self.weights is not None:
            return linear(values, self.weights, products)
        outputs = [quick_view(layer, products, values.device)(values) for layer in self.layers]
        return torch.cat(outputs, dim=1) if len(outputs) > 1 else outputs[0]


def fits(encoder: Any) -> bool:
    config = encoder.config
    return (
        (config.model_type in MODEL_TYPES or (config.model_type == deberta.MODEL_TYPE and deberta.fits(encoder)))
        and not getattr(config, "is_decoder", False)
        and getattr(config, "is_causal", False) is not True
        and getattr(config, "position_embedding_type", "absolute") == "absolute"
        and all(isinstance(getattr(part, "dropout", None), nn.Dropout) for part in _with_dropout(encoder))
    )


def encode(encoder: Any, tokens: Tokens, products: Products, wanted: Wanted) -> list[Tensor]:
    layers, has_gelu = encoder.encoder.layer, encoder.config.hidden_act == "gelu"
    # `states` goes into the residual sums, and `inputs`, the same values, into the products.
    states = embedded = _embedded(encoder, tokens, products)
    inputs = states.to(autocast_type(states.device) or states.dtype) if states.dtype == torch.float32 else states
    masks, hidden_states = _dropout_masks(layers, states, inputs), [embedded] * wanted.hidden_states
    has_distances = encoder.config.model_type == deberta.MODEL_TYPE
    distances = deberta.distances_by_layer(encoder, tokens.packing.longest) if has_distances else repeat(None)
    for layer, (to_qkv, mix, widen, narrow) in zip(layers, _maps(layers, states.device), strict=True):
        heads = _heads(layer.attention.self, has_distances)
        attended = kernels.attention(to_qkv(inputs, products), tokens.packing, heads, next(distances))
        if wanted.rows is not None and layer is layers[-1]:  # from here on no token reads another
            rows = with_spare_rows(wanted.rows, spare_rows(len(wanted.rows), inputs))
            states, attended = states.index_select(0, rows), attended.index_select(0, rows)
        states, inputs = _added(layer.attention.output, mix(attended, products), states, next(masks))
        if has_gelu and widen.weights and narrow.weights:
            fed = feed_forward(inputs, widen.weights, narrow.weights, products)
        else:
            activated = kernels.gelu if has_gelu else layer.intermediate.intermediate_act_fn
            fed = narrow(activated(widen(inputs, products)), products)
        states, inputs = _added(layer.output, fed, states, next(masks))
        hidden_states += [states] * wanted.hidden_states
    count = len(tokens.positions if wanted.rows is None else wanted.rows)
    return [part.to(embedded.dtype) for part in Wanted().picked([states, *hidden_states], count)]


def _heads(block: Any, has_distances: bool) -> Heads:
    count, width = block.num_attention_heads, block.attention_head_size
    scale = (width * (deberta.TERMS_OF_A_SCORE if has_distances else 1)) ** -0.5
    return Heads(count, count, width, scale, getattr(block, "attention_dropout", block.dropout.p) * block.training)


def _with_dropout(encoder: Any) -> list[nn.Module]:
    """The blocks whose dropout we do ourselves. A trial runs without dropout, so it cannot check them."""
    blocks = ((layer.attention.self, layer.attention.output, layer.output) for layer in encoder.encoder.layer)
    return [part for block in blocks for part in block]


def _maps(layers: Any, device: torch.device) -> Iterator[list[_Map]]:
    """Yields each layer's four linear maps, in the order of their use."""
    for first in range(0, len(layers), _LAYERS_TO_A_CAST):
        groups = [group for layer in list(layers)[first : first + _LAYERS_TO_A_CAST] for group in _linear_layers(layer)]
        found = [_Map(*pair) for pair in zip(groups, joined_weights(groups, device), strict=True)]
        yield from (found[at : at + 4] for at in range(0, len(found), 4))


def _linear_layers(layer: Any) -> list[list[nn.Module]]:
    block = layer.attention.self
    later = layer.attention.output, layer.intermediate, layer.output
    names = ("query", "key", "value") if hasattr(block, "query") else ("query_proj", "key_proj", "value_proj")
    return [[getattr(block, name) for name in names], *([part.dense] for part in later)]


def _embedded(encoder: Any, tokens: Tokens, products: Products) -> Tensor:
    inputs = tokens.as_one_row(encoder)
    if "token_type_ids" not in inputs:
        inputs["token_type_ids"] = torch.zeros_like(inputs["position_ids"])
    states = quick_view(encoder.embeddings, products, tokens.device)(**inputs).squeeze(0)
    return encoder.embeddings_project(states) if hasattr(encoder, "embeddings_project") else states


def _dropout_masks(layers: Any, states: Tensor, inputs: Tensor) -> Iterator[Tensor | None]:
    """Yields a mask for each residual sum. Only a GPU's autocast gains by drawing them at once; else it is None."""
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
