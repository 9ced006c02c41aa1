"""Finds the encoders, and what limits how they may be run. Scripts add hooks at any time, so each call asks."""

from typing import Any, NamedTuple

from torch import nn

from tabs.encoder.call import parameter_names
from tabs.encoder.tokens import CannotSpeedUp
from tabs.errors import InputError

_STOCK = ("transformers.", "torch.nn.", "peft.", "tabs.")
_LIBRARIES = ("transformers", "torch.", "peft.", "tabs.", "bitsandbytes.")
_SHARDING = "torch.distributed.fsdp"
# These hooks do not mind the shape of what passes, or do nothing unless hidden states are asked for.
_HARMLESS = (_SHARDING, "transformers.utils.output_capturing", "transformers.modeling_utils")


def encoders_in(model: nn.Module) -> list[nn.Module]:
    """The innermost transformers models that read text, if their `forward` is not the user's."""
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    return [
        module
        for module in model.modules()
        if reads_text(module) and not any(map(reads_text, list(module.modules())[1:]))
    ]


def reads_text(module: nn.Module) -> bool:
    kind = type(module)
    if not hasattr(kind, "base_model_prefix") or not kind.forward.__module__.startswith("transformers"):
        return False
    return "input_ids" in parameter_names(kind.forward)


def is_users_own(kind: type) -> bool:
    """Whether no library defines this layer. It may then do anything, and act differently in training."""
    return not kind.__module__.startswith(_LIBRARIES)


class Survey(NamedTuple):
    classes: frozenset[type]
    is_sharded: bool  # every process must then run each layer equally often
    is_checkpointed: bool

    @property
    def has_users_layers(self) -> bool:
        return any(map(is_users_own, self.classes))

    @property
    def may_be_fused(self) -> bool:
        """Fused layers read the weights, and call none of the layers' modules."""
        is_stock = all(kind.__module__.startswith(_STOCK) for kind in self.classes)
        return is_stock and not self.is_sharded and not self.is_checkpointed


def survey(encoder: nn.Module) -> Survey:
    """Raises `CannotSpeedUp` if something inside the encoder must see the script's own padded batch."""
    classes, is_sharded, is_checkpointed = set(), False, False
    modules: list[Any] = [encoder]
    for module in modules:  # a third of the time that `encoder.modules()` takes
        state, name = vars(module), type(module).__name__
        modules += [child for child in state["_modules"].values() if child is not None]
        is_checkpointed |= (
            bool(state.get("gradient_checkpointing")) or "_checkpoint_wrapped_module" in state["_modules"]
        )
        if module is encoder:  # its own hooks and wrappers are outside the call
            continue
        classes.add(type(module))
        if "forward" in state or state.get("_compiled_call_impl") or "_fsdp_wrapped_module" in state["_modules"]:
            raise CannotSpeedUp(f"its {name} is compiled, wrapped or has a forward of its own; leave that out")
        for kind in ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"):
            for hook in state[kind].values():
                home = getattr(hook, "__module__", None) or ""
                is_sharded |= home.startswith(_SHARDING)
                if not home.startswith(_HARMLESS):
                    raise CannotSpeedUp(f"its {name} has a hook, which expects padded tensors; remove it when done")
    return Survey(frozenset(classes), is_sharded, is_checkpointed)
