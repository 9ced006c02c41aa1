"""Finds a transformers model's last layer, without importing transformers."""

from torch import nn

NAMES = ("classifier", "score")


def find_classifier(model: nn.Module) -> nn.Linear | None:
    """Looks through wrappers too: DistributedDataParallel, torch.compile, a LightningModule."""
    owners = [module for module in model.modules() if hasattr(getattr(module, "config", None), "num_labels")]
    layers = (getattr(owner, name, None) for owner in owners for name in NAMES)
    found = {layer for layer in layers if isinstance(layer, nn.Linear)}
    return found.pop() if len(found) == 1 else None
