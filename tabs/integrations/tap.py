"""Reads what goes into and out of a model's last layer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from tabs.errors import InputError
from tabs.models.classifier import find_classifier
from tabs.models.heads import Head, Softmax
from tabs.selection.judge import Evidence

_NO_HEAD_ADVICE = (
    "pass head= (the last nn.Linear, or its name) to Selector, or features= and logits= to selector.observe"
)


def resolve_head(model: nn.Module, head: nn.Linear | str | None) -> nn.Linear | None:
    if head is None:
        return find_classifier(model)
    layer = dict(model.named_modules()).get(head) if isinstance(head, str) else head
    if not isinstance(layer, nn.Linear):
        linear = [name for name, module in model.named_modules() if isinstance(module, nn.Linear)]
        raise InputError(f"head must be an nn.Linear or the name of one, got {head!r}; the last are {linear[-3:]}")
    return layer


def find_decoder(model: nn.Module) -> Head | None:
    """The model's `tabs.CRF` or other head that ties tags together, if it has one."""
    found = [module for module in model.modules() if isinstance(module, Head) and not isinstance(module, Softmax)]
    if len(found) > 1:
        raise InputError("the model has several structured heads; give Selector the part of it that holds one")
    return found[0] if found else None


class Tap:
    """A forward hook that only keeps references, so torch.compile traces through it."""

    def __init__(self) -> None:
        self._seen: tuple[Tensor, Tensor] | None = None

    def __call__(self, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        self._seen = inputs[0].detach(), output.detach()

    def __reduce__(self) -> tuple[Any, ...]:
        # A copied or pickled model gets an idle tap, not the last batch.
        return Tap, ()

    def take(self) -> tuple[Tensor, Tensor] | None:
        """The features and logits of the last forward pass, once."""
        seen, self._seen = self._seen, None
        return seen


def evidence_from(
    tap: Tap | None, labels: Tensor, features: Tensor | None = None, logits: Tensor | None = None
) -> Evidence:
    """What is not given comes from the last forward pass. Without a `tap`, the model's head was not found."""
    tapped = tap.take() if tap else None
    if features is None or logits is None:
        if tapped is None:
            cause = "the head has not run since the last batch" if tap else "the model's head was not found"
            raise InputError(f"{cause}: call observe after the forward pass, and {_NO_HEAD_ADVICE}")
        features, logits = tapped[0] if features is None else features, tapped[1] if logits is None else logits
    for name, value in (("features", features), ("logits", logits)):
        if value.dim() != 3 or value.shape[:2] != labels.shape:
            raise InputError(f"{name} has shape {list(value.shape)}, but labels has {list(labels.shape)}")
    return Evidence(features.detach(), logits.detach(), labels.to(features.device).long())


@contextmanager
def untouched(model: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients, leaving each module's mode and the random stream as they were."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        for module, training in modes:
            module.training = training
