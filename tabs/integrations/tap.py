"""Hooks that record a model's inputs, its last layer's input and output, and the gradient at its encoder's output."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from tabs.encoder.inspection import encoders_in

_MOST_PASSES = 4  # kept with gradients, and as many without, so that passes which are never observed cannot fill memory


class Pass(NamedTuple):
    """One call of the last layer."""

    features: Tensor
    logits: Tensor
    given: dict[Any, Tensor]  # the model's integer arguments, which show what batch it ran on
    has_gradient: bool
    pulls: list[Tensor]  # for each backward pass, the squared norm of each token's gradient: `[batch, length]`
    is_stale: bool = False  # whether the sampler has given out further indices since


class Tap:
    """Its hooks only keep references, so torch.compile traces through them. Pickled models name this class."""

    def __init__(self, watches_gradients: bool = False) -> None:
        self._watches_gradients = watches_gradients
        self.given: dict[Any, Tensor] = {}
        self._passes: list[Pass] = []
        # Compiled code puts its passes here, since a list would be compiled anew for each of its lengths.
        self._traced: Any = None
        self._traced_before: Any = None
        self._traced_without_gradient: Any = None
        self._has_fresh = False  # whether a pass has come since the last call of `age` or `take`
        self._pulls: list[Tensor] | None = None  # those of the encoder's last output, until the head has run

    def attach(self, model: nn.Module, head: nn.Linear | None) -> list[RemovableHandle]:
        """Watches every module around the head: a wrapper may call `forward` on the next, and skip its hooks."""
        around = [module for module in model.modules() if head in list(module.modules())[1:]] or [model]
        takers = [module for module in around if not isinstance(module, torch.jit.ScriptModule)]
        handles = [module.register_forward_pre_hook(self.note_call, with_kwargs=True) for module in takers]
        if self._watches_gradients:
            handles += [encoder.register_forward_hook(self.note_states) for encoder in encoders_in(model)]
        return handles if head is None else [*handles, head.register_forward_hook(self)]

    def note_call(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        named = [*enumerate(args), *kwargs.items()]
        if args and isinstance(args[0], dict if torch.compiler.is_compiling() else Mapping):
            named += list(args[0].items())
        if given := {name: part for name, part in named if isinstance(part, Tensor) and not part.is_floating_point()}:
            self.given = given

    def note_states(self, encoder: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        if not torch.compiler.is_compiling() and output[0].requires_grad:
            self._pulls = self._watched(output[0])

    def __call__(self, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        seen, self._has_fresh = (inputs[0].detach(), output.detach(), self.given, torch.is_grad_enabled()), True
        if not torch.compiler.is_compiling():
            pulls, self._pulls = self._pulls, None
            self._keep(seen, self._watched(inputs[0]) if pulls is None else pulls)
        elif torch.is_grad_enabled():
            self._traced_before, self._traced = self._traced, seen
        else:
            self._traced_without_gradient = seen

    def __reduce__(self) -> tuple[Any, ...]:
        # A copied or pickled model gets an idle tap, not the last batch.
        return Tap, ()

    def age(self) -> None:
        """Marks the passes so far as stale."""
        if self._has_fresh:
            self._passes = [each._replace(is_stale=True) for each in self._collected()]

    def take(self) -> list[Pass]:
        """Returns the head's latest passes, and forgets them."""
        passes, self._passes, self.given = self._collected(), [], {}
        return passes

    def _collected(self) -> list[Pass]:
        for seen in filter(None, (self._traced_before, self._traced, self._traced_without_gradient)):
            self._keep(seen, [])
        self._traced = self._traced_before = self._traced_without_gradient = None
        self._has_fresh = False
        return self._passes

    def _keep(self, seen: tuple[Any, ...], pulls: list[Tensor]) -> None:
        self._passes.append(new := Pass(*seen, pulls))  # type: ignore[call-arg]
        alike = [at for at, each in enumerate(self._passes) if each.has_gradient == new.has_gradient]
        if len(alike) > _MOST_PASSES:
            keeps_oldest = _has_same_batch(self._passes[alike[0]], new)  # `training_pass` wants a batch's first
            del self._passes[alike[1 if keeps_oldest else 0]]

    def _watched(self, states: Tensor) -> list[Tensor]:
        pulls: list[Tensor] = []
        if self._watches_gradients and states.requires_grad and states.dim() == 3:
            states.register_hook(partial(_note_pull, pulls))
        return pulls


def _note_pull(pulls: list[Tensor], gradient: Tensor | None) -> None:
    if gradient is not None:
        pulls.append(gradient.detach().float().square().sum(dim=2))


def _has_same_batch(one: Pass, other: Pass) -> bool:
    return not set(map(id, one.given.values())).isdisjoint(map(id, other.given.values()))


def training_pass(passes: list[Pass], labels: Tensor) -> tuple[Pass, bool]:
    """Returns the pass that `labels` belong to, and whether that is certain.

    Of several passes on one batch it takes the first, since adversarial training disturbs the later ones.
    """
    signs: list[Callable[[Pass], bool]] = [
        lambda each: each.logits.shape[:-1] == labels.shape,
        lambda each: any(part is labels for part in each.given.values()),
        lambda each: each.has_gradient,
        lambda each: not each.is_stale,
    ]
    for sign in signs:
        passes = list(filter(sign, passes)) or passes
    alike = [each for each in passes if each is passes[-1] or _has_same_batch(each, passes[-1])]
    return alike[0], len(alike) == len(passes)
