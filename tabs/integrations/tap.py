"""Hooks that keep what went into a model, and into and out of its last layer."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

_MOST_PASSES = 4  # with gradients, and as many without


class Pass(NamedTuple):
    features: Tensor
    logits: Tensor
    given: dict[Any, Tensor]  # the model's integer arguments, which tell its batch
    has_gradient: bool
    is_stale: bool = False  # the sampler has been drawn from since


class Tap:
    """Its hooks only keep references, so torch.compile traces through them."""

    def __init__(self) -> None:
        self.given: dict[Any, Tensor] = {}
        self._passes: list[Pass] = []
        self._traced: Any = None
        self._traced_before: Any = None
        self._traced_without_gradient: Any = None
        self._has_fresh = False

    def attach(self, model: nn.Module, head: nn.Linear | None) -> list[RemovableHandle]:
        """Watches every module around the head: a wrapper may call `forward` on the next, and skip its hooks."""
        around = [module for module in model.modules() if head in list(module.modules())[1:]] or [model]
        takers = [module for module in around if not isinstance(module, torch.jit.ScriptModule)]
        handles = [module.register_forward_pre_hook(self.note_call, with_kwargs=True) for module in takers]
        return handles if head is None else [*handles, head.register_forward_hook(self)]

    def note_call(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        named = [*enumerate(args), *kwargs.items()]
        if args and isinstance(args[0], dict if torch.compiler.is_compiling() else Mapping):
            named += list(args[0].items())
        if given := {name: part for name, part in named if isinstance(part, Tensor) and not part.is_floating_point()}:
            self.given = given

    def __call__(self, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        seen, self._has_fresh = (inputs[0].detach(), output.detach(), self.given, torch.is_grad_enabled()), True
        if not torch.compiler.is_compiling():
            self._keep(seen)
        elif torch.is_grad_enabled():  # a list would be compiled anew for each of its lengths
            self._traced_before, self._traced = self._traced, seen
        else:
            self._traced_without_gradient = seen

    def __reduce__(self) -> tuple[Any, ...]:
        # A copied or pickled model gets an idle tap, not the last batch.
        return Tap, ()

    def age(self) -> None:
        if self._has_fresh:
            self._passes = [each._replace(is_stale=True) for each in self._collected()]

    def take(self) -> list[Pass]:
        """The head's latest passes, once."""
        passes, self._passes, self.given = self._collected(), [], {}
        return passes

    def _collected(self) -> list[Pass]:
        for seen in filter(None, (self._traced_before, self._traced, self._traced_without_gradient)):
            self._keep(seen)
        self._traced = self._traced_before = self._traced_without_gradient = None
        self._has_fresh = False
        return self._passes

    def _keep(self, seen: tuple[Any, ...]) -> None:
        self._passes.append(new := Pass(*seen))
        alike = [at for at, each in enumerate(self._passes) if each.has_gradient == new.has_gradient]
        if len(alike) > _MOST_PASSES:
            del self._passes[alike[0]]


def training_pass(passes: list[Pass], labels: Tensor) -> tuple[Pass, bool]:
    """The pass that `labels` belong to, and whether no other batch's could be it."""
    signs: list[Callable[[Pass], bool]] = [
        lambda each: each.logits.shape[:-1] == labels.shape,
        lambda each: any(part is labels for part in each.given.values()),
        lambda each: each.has_gradient,
        lambda each: not each.is_stale,
    ]
    for sign in signs:
        passes = list(filter(sign, passes)) or passes
    *others, last = passes
    return last, all(set(map(id, other.given.values())) & set(map(id, last.given.values())) for other in others)
