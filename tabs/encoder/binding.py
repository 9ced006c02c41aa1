"""Binds another `forward` to one module. A deep copy keeps it, and a pickle or a DataParallel replica does not."""

import copy
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import nn

STATE = "_tabs_state"  # a plain attribute, so not in the state dict
_BOUND = (STATE, "forward", "__getstate__", "__deepcopy__", "_replicate_for_data_parallel")


def bind(module: nn.Module, quick: Callable[..., Any], state: Any = None) -> None:
    """`quick` is called with the function that it replaces, the module, and the call's args and kwargs."""
    own: Any = module.forward
    replaced = own.__func__

    def forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if _is_traced():
            return replaced(module, *args, **kwargs)
        return quick(replaced, module, args, kwargs)

    # Trainer reads the signature. With `functools.wraps`, Accelerate would take this wrapper off along with its own.
    vars(forward)["__signature__"] = inspect.signature(replaced)
    if is_wrapped(module):  # by Accelerate, which finds the class's forward again by this name
        vars(forward)["__wrapped__"] = own
    methods = forward, _plain_state, _deep_copy, _plain_replica
    vars(module).update(zip(_BOUND, [state, *(MethodType(method, module) for method in methods)], strict=True))


def is_bound(module: nn.Module) -> bool:
    return STATE in vars(module)


def states_in(model: nn.Module) -> list[Any]:
    """The states that `bind` has stored on the modules of `model`."""
    return [state for module in model.modules() if (state := vars(module).get(STATE)) is not None]


def can_bind(module: nn.Module) -> bool:
    return hasattr(module.forward, "__func__") and getattr(module.forward, "__self__", None) is module


def is_wrapped(module: nn.Module) -> bool:
    return getattr(module.forward, "__func__", None) is not type(module).forward


def _is_traced() -> bool:
    """A graph would keep one batch's lengths, and torch.func's tensors have no address for a kernel."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active()


def _plain_state(module: nn.Module) -> dict[str, Any]:
    return {name: value for name, value in type(module).__getstate__(module).items() if name not in _BOUND}


def _deep_copy(module: nn.Module, memo: dict[int, Any]) -> nn.Module:
    twin = memo[id(module)] = object.__new__(type(module))
    twin.__setstate__(copy.deepcopy(type(module).__getstate__(module), memo))
    return twin


def _plain_replica(module: nn.Module) -> nn.Module:
    """DataParallel's copy would otherwise call the first GPU's module."""
    replica = type(module)._replicate_for_data_parallel(module)
    for name in _BOUND:
        vars(replica).pop(name, None)
    if (state := vars(module)[STATE]) is not None:
        state.stand_aside(module, "DataParallel copies it in every step; start several GPUs with torchrun")
    return replica
