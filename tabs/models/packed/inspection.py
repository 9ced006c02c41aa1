"""What limits how an encoder may be run. Scripts add hooks and wrappers at any time, so each call asks."""

from typing import Any, NamedTuple

from torch import nn

_STOCK = ("transformers.", "torch.nn.", "peft.", "tabs.")
_SHARDING = "torch.distributed.fsdp"
# These hooks do not mind the shape of what passes, or do nothing unless hidden states are asked for.
_HARMLESS = (_SHARDING, "transformers.utils.output_capturing", "transformers.modeling_utils")


class Survey(NamedTuple):
    classes: frozenset[type]
    is_sharded: bool  # every process must then run each layer equally often
    is_checkpointed: bool
    obstacle: str | None  # why the encoder must see the script's own padded batch

    @property
    def may_be_fused(self) -> bool:
        """Fused layers read the weights, and call none of the layers' modules."""
        is_stock = all(kind.__module__.startswith(_STOCK) for kind in self.classes)
        return is_stock and not self.is_sharded and not self.is_checkpointed


def survey(encoder: nn.Module) -> Survey:
    classes, is_sharded, is_checkpointed, obstacle = set(), False, False, None
    modules: list[Any] = [encoder]
    for module in modules:  # a third of the time that `encoder.modules()` takes
        state = vars(module)
        classes.add(type(module))
        modules += [child for child in state["_modules"].values() if child is not None]
        is_checkpointed |= bool(state.get("gradient_checkpointing"))
        if "forward" in state or state.get("_compiled_call_impl") or "_fsdp_wrapped_module" in state["_modules"]:
            obstacle = f"its {type(module).__name__} is compiled, wrapped or has a forward of its own"
        for kind in ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"):
            for hook in state[kind].values():
                home = getattr(hook, "__module__", None) or ""
                is_sharded |= home.startswith(_SHARDING)
                if not home.startswith(_HARMLESS):
                    obstacle = f"its {type(module).__name__} has a hook, which expects padded tensors"
    return Survey(frozenset(classes), is_sharded, is_checkpointed, obstacle)
