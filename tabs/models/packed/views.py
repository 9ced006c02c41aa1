"""Views of a model: copies of its modules that share its parameters, so that a call can differ and the model not.

Changing the model for the length of a call would not do: gradient checkpointing runs its layers again later.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from tabs.models import matmul
from tabs.models.dropout import QuickDropout
from tabs.models.embedding import QuickEmbedding
from tabs.models.student import CLASSIFIER_NAMES

_NO_SWAPS: Mapping[type, type] = {}


def view_of(
    module: nn.Module,
    *,
    evaluating: bool = False,
    swaps: Mapping[type, type] = _NO_SWAPS,
    attention: str | None = None,
) -> Any:
    """`swaps` replaces classes of modules, and `attention` names a function in transformers' AttentionInterface."""
    configs: dict[int, Any] = {}

    def copied(source: Any) -> Any:
        if not isinstance(source, nn.Module):
            return source
        view = _shallow(source, swaps.get(type(source), type(source)))
        state = vars(view)
        state["_modules"] = {name: copied(child) for name, child in source._modules.items()}
        state["training"] = source.training and not evaluating
        if attention and (config := state.get("config")) is not None:
            if id(config) not in configs:
                configs[id(config)] = copy.copy(config)
                # Its setter would reach the nested configs, which the copy shares with the model.
                vars(configs[id(config)])["_attn_implementation_internal"] = attention
            state["config"] = configs[id(config)]
        return view

    return copied(module)


def quick_layers(on_cpu: bool, in_int8: bool) -> Mapping[type, type]:
    """The `swaps` that put in our kernels."""
    if not on_cpu:
        return _NO_SWAPS
    linear = matmul.Int8Linear if in_int8 else matmul.QuickLinear
    return {nn.Linear: linear, nn.Dropout: QuickDropout, nn.Embedding: QuickEmbedding}


def encoder_name(model: nn.Module) -> str | None:
    """The name of the one transformers model inside a token classifier."""
    names = [name for name, child in model._modules.items() if hasattr(type(child), "base_model_prefix")]
    return names[0] if len(names) == 1 else None


def encoder_of(model: nn.Module) -> Any:
    return model._modules[encoder_name(model) or ""]


def classifier_name(model: nn.Module) -> str | None:
    return next((name for name in CLASSIFIER_NAMES if name in model._modules), None)


def with_encoder(model: nn.Module, encode: Callable[..., Any]) -> Any:
    """A view that calls `encode` in place of its encoder. The head and the loss stay the model's own."""
    view = _shallow(model, type(model))
    for name, child in model._modules.items():
        if type(child) is nn.Dropout:
            view._modules[name] = _shallow(child, QuickDropout)
    view._modules[encoder_name(model)] = _StandIn(encoder_of(model), encode)
    return view


def classifier_input(model: nn.Module, inputs: Mapping[str, Tensor], *, evaluating: bool = False) -> Tensor:
    """What the model's last layer would read. Without that layer, it is what the model calls its logits."""
    view = view_of(model, evaluating=True) if evaluating else _shallow(model, type(model))
    view._modules[classifier_name(model)] = nn.Identity()
    output = type(view).forward(view, **inputs)
    return output if isinstance(output, Tensor) else output["logits"] if isinstance(output, Mapping) else output[0]


class _StandIn:
    def __init__(self, encoder: nn.Module, encode: Callable[..., Any]) -> None:
        self._encoder, self._encode = encoder, encode

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._encode(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._encoder, name)


def _shallow(module: nn.Module, kind: type) -> Any:
    view: Any = object.__new__(kind)
    # Some rotary embeddings replace a buffer and note that in an attribute; the two must stay together.
    vars(view).update(vars(module), _modules=dict(module._modules), _buffers=dict(module._buffers))
    return view
