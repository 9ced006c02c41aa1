"""Runs a transformers token classifier up to its last layer, with another encoder in it."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from tabs.encoder.dropout import QuickDropout
from tabs.encoder.views import shallow_copy


def classifier_input(
    model: Any, classifier_name: str, encode: Callable[..., Any], inputs: Mapping[str, Tensor]
) -> Tensor:
    """What the last layer would read if `encode` were the encoder. Without that layer, the model calls it logits."""
    view = shallow_copy(model, type(model))
    for name, child in model._modules.items():
        if child is model.base_model:
            view._modules[name] = _StandIn(child, encode)
        elif type(child) is nn.Dropout:
            view._modules[name] = shallow_copy(child, QuickDropout)
    view._modules[classifier_name] = nn.Identity()
    return type(view).forward(view, **inputs, return_dict=True).logits


class _StandIn:
    def __init__(self, encoder: nn.Module, encode: Callable[..., Any]) -> None:
        self._encoder, self._encode = encoder, encode

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._encode(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._encoder, name)
