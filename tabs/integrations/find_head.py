"""Finds a user's last layer, however the model is wrapped."""

from torch import nn

from tabs.errors import InputError
from tabs.models.heads import Head, Softmax
from tabs.models.student import CLASSIFIER_NAMES


def resolve_head(model: nn.Module, head: nn.Linear | str | None) -> nn.Linear | None:
    """Finds the layer that `head` is or names. A name may leave out wrappers, such as DDP's `module.`."""
    modules = dict(model.named_modules())
    if head is None:
        owners = [module for module in modules.values() if hasattr(getattr(module, "config", None), "num_labels")]
        layers = (trained_copy(getattr(owner, name, None)) for owner in owners for name in CLASSIFIER_NAMES)
        found = {layer for layer in layers if isinstance(layer, nn.Linear)}
        return found.pop() if len(found) == 1 else None
    named: list[object] = [head]
    if isinstance(head, str):
        named = [modules[head]] if head in modules else [modules[name] for name in modules if name.endswith(f".{head}")]
    if len(named) == 1 and isinstance(layer := trained_copy(named[0]), nn.Linear):
        return layer
    linear = [name for name, module in modules.items() if isinstance(module, nn.Linear)]
    raise InputError(f"head must be an nn.Linear or the name of one, got {head!r}; the last are {linear[-3:]}")


def find_decoder(model: nn.Module) -> Head | None:
    """The model's `tabs.CRF` or other head that scores whole sequences of tags, if it has one."""
    found = [module for module in model.modules() if isinstance(module, Head) and not isinstance(module, Softmax)]
    if len(found) > 1:
        raise InputError("the model has several structured heads; give Selector the part of it that holds one")
    return found[0] if found else None


def trained_copy(layer: object) -> object:
    """peft freezes a head, and trains a copy of it for each adapter."""
    copies = getattr(layer, "modules_to_save", None)
    if not isinstance(copies, nn.ModuleDict):
        return layer
    return next((copies[name] for name in getattr(layer, "active_adapters", ()) if name in copies), layer)
