"""Turns a foreign loop's batch, padded or packed, into model outputs with one row a sentence."""

from functools import cached_property
from typing import Any, NamedTuple

from torch import Tensor, nn

from tabs.errors import InputError
from tabs.integrations.packed_rows import PackedRows, has_packed_items, packing_of
from tabs.integrations.tap import Tap, training_pass
from tabs.selection.scorer import ModelOutputs

_NO_HEAD_ADVICE = (
    "pass head= (the last nn.Linear, or its name) to Selector, or features= and logits= to selector.observe"
)


class Seen(NamedTuple):
    labels: Tensor  # [sentences, length]
    outputs: ModelOutputs | None  # where the policy reads it
    packing: PackedRows | None
    is_certain: bool  # that the outputs are this batch's


class Reader:
    def __init__(self, model: nn.Module, head: nn.Linear | None, dataset: Any, needs_outputs: bool) -> None:
        self.tap, self._dataset, self._needs_outputs, self._has_head = Tap(), dataset, needs_outputs, head is not None
        self._hooks = self.tap.attach(model, head)

    def read(
        self,
        labels: Tensor,
        features: Tensor | None = None,
        logits: Tensor | None = None,
        position_ids: Tensor | None = None,
        sentences: int | None = None,
    ) -> Seen:
        """What is not given comes from the forward pass. `sentences` is their number, if it is known."""
        if not isinstance(labels, Tensor) or labels.dim() != 2 or labels.is_floating_point():
            got = f"{labels.dtype} {list(labels.shape)}" if isinstance(labels, Tensor) else type(labels).__name__
            raise InputError(f"labels must be an integer tensor of shape [batch, length], got {got}")
        given, passes, is_certain = self.tap.given, self.tap.take(), True
        if passes:
            found, is_only = training_pass(passes, labels)
            given, is_certain = found.given, is_only or (features is not None and logits is not None)
            features, logits = (
                found.features if features is None else features,
                found.logits if logits is None else logits,
            )
        if position_ids is not None:
            if position_ids.shape != labels.shape:
                raise InputError(
                    f"position_ids has shape {list(position_ids.shape)}, but labels has {list(labels.shape)}"
                )
            given = given | {"position_ids": position_ids}
        outputs = self._outputs(labels, features, logits) if self._needs_outputs else None
        packing = None if sentences == len(labels) else packing_of(labels, given)
        if packing is None or (sentences is None and self._has_packed_items):
            return Seen(labels, outputs, None, is_certain)
        labels = packing.unpacked_labels(labels)
        if outputs is not None:
            outputs = self._outputs(labels, packing.unpacked(outputs.features), packing.unpacked(outputs.scores))
        return Seen(labels, outputs, packing, is_certain)

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    @cached_property
    def _has_packed_items(self) -> bool:
        return has_packed_items(self._dataset)

    def _outputs(self, labels: Tensor, features: Tensor | None, logits: Tensor | None) -> ModelOutputs:
        if features is None or logits is None:
            cause = "the head has not run since the last batch" if self._has_head else "the model's head was not found"
            raise InputError(f"{cause}: call observe after the forward pass, and {_NO_HEAD_ADVICE}")
        for name, value in (("features", features), ("logits", logits)):
            if value.dim() != 3 or value.shape[:2] != labels.shape:
                raise InputError(f"{name} has shape {list(value.shape)}, but labels has {list(labels.shape)}")
        return ModelOutputs(features.detach(), logits.detach(), labels.to(features.device).long())
