"""Work that can be spared in an encoder that is laid out as BERT is. No score changes."""

from typing import Any

import transformers
from torch import nn

_MODEL_TYPES = ("bert", "camembert", "electra", "roberta", "xlm-roberta")


def after_last_attention(model: Any) -> nn.Module | None:
    """From this module on no position reads another, so the positions that get no tag can be left out."""
    if model.config.model_type not in _MODEL_TYPES:
        return None
    layer = model.base_model.encoder.layer[-1]
    # Chunks must divide the length, and a recomputed layer would run after our hook is gone.
    if layer.chunk_size_feed_forward or getattr(layer, "gradient_checkpointing", False):
        return None
    return layer.attention.output


def takes_additive_mask(model: Any) -> bool:
    """Given a plain mask, transformers looks for padding in it, which makes the host wait for the device."""
    is_recent = not transformers.__version__.startswith("4.")
    return is_recent and model.config.model_type in _MODEL_TYPES and not model.config.is_decoder
