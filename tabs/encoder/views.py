"""Views of a model: copies of its modules that share its parameters, so that a call can differ and the model not.

Changing the model for the length of a call would not do: gradient checkpointing runs its layers again later.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from tabs.encoder.dropout import QuickDropout
from tabs.encoder.embedding import QuickEmbedding
from tabs.encoder.inspection import is_users_own
from tabs.encoder.linear import Products, QuickConv1D, QuickLinear

_QUICK_LAYERS: Mapping[type, type] = {
    nn.Linear: QuickLinear,
    Conv1D: QuickConv1D,
    nn.Dropout: QuickDropout,
    nn.Embedding: QuickEmbedding,
}
_OF_A_VIEW = ("_modules", "_buffers", "_forward_hooks", "_output_capturing_hooks_installed")


def view_of(
    module: nn.Module,
    *,
    products: Products | None = None,
    attention: str | None = None,
    evaluating: bool = False,
    converted: Callable[[Any], Any] | None = None,
) -> Any:
    """`products` puts in our layers, and `attention` names a function in transformers' AttentionInterface.

    `evaluating` leaves the user's own layers in their mode. `converted` is applied to each parameter and buffer.
    """
    configs: dict[int, Any] = {}

    def copied(source: Any) -> Any:
        if not isinstance(source, nn.Module):
            return source
        kind = type(source)
        view = shallow_copy(source, kind if products is None else _QUICK_LAYERS.get(kind, kind))
        state = vars(view)
        state["_modules"] = {name: copied(child) for name, child in source._modules.items()}
        state["training"] = source.training and (not evaluating or (source is not module and is_users_own(kind)))
        if type(view) is not kind:
            state["products"] = products
        if converted:
            state["_parameters"] = _Converted(source._parameters, converted)
            state["_buffers"] = dict(_Converted(source._buffers, converted))
        if attention and (config := state.get("config")) is not None:
            if id(config) not in configs:
                configs[id(config)] = copy.copy(config)
                # Its setter would reach the nested configs, which the copy shares with the model.
                vars(configs[id(config)])["_attn_implementation_internal"] = attention
            state["config"] = configs[id(config)]
        return view

    return copied(module)


def quick_view(module: nn.Module, products: Products, device: torch.device) -> Any:
    """A view with our layers in it, or the module itself where they would change nothing."""
    if torch.compiler.is_compiling() or (device.type != "cpu" and products.is_exact and products.real is None):
        return module
    return view_of(module, products=products)


def own_forward(encoder: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """The class's `forward`, without the hooks on `encoder` itself or what `speed_up` has bound to it."""
    return type(encoder).forward(encoder, *args, **kwargs)


def shallow_copy(module: nn.Module, kind: type) -> Any:
    view: Any = object.__new__(kind)
    # Some rotary embeddings replace a buffer and note that in an attribute; the two must stay together.
    vars(view).update(vars(module), _modules=dict(module._modules), _buffers=dict(module._buffers))
    # Likewise, transformers adds the hooks that collect hidden states, and notes that it has.
    vars(view)["_forward_hooks"] = module._forward_hooks.copy()
    return view


def has_set_attributes(view: Any, source: nn.Module) -> bool:
    """Whether a layer of the user's own has stored something in its view, where the script would not find it."""
    pairs = ((view._modules[name], child) for name, child in source._modules.items() if child is not None)
    own = (name for name, value in vars(view).items() if name not in _OF_A_VIEW and value is not vars(source).get(name))
    return (is_users_own(type(source)) and any(own)) or any(has_set_attributes(*pair) for pair in pairs)


class _Converted(Mapping[str, Any]):
    """Converts each tensor as it is read, so that a large model is never in memory twice."""

    def __init__(self, tensors: Mapping[str, Any], convert: Callable[[Any], Any]) -> None:
        self._tensors, self._convert = tensors, convert

    def __getitem__(self, name: str) -> Any:
        return self._convert(self._tensors[name])

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)
