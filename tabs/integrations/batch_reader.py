"""Turns a user's batch, padded or packed, into model outputs with one row a sentence."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tabs.errors import InputError
from tabs.integrations.packed_rows import PackedRows, packing_of
from tabs.integrations.row_keys import NO_KEY, WAYS, id_grids, integer_fields, keys_of, row_keys
from tabs.integrations.tap import Pass, Tap, training_pass
from tabs.selection.scorer import ModelOutputs

_ITEMS_LOOKED_AT = 8  # to see whether a data set is packed; one item could hold a single sentence by chance


class Seen(NamedTuple):
    """What is known of one batch."""

    labels: Tensor  # [sentences, length]
    outputs: ModelOutputs | None  # None if the policy does not read them
    packing: PackedRows | None
    is_certain: bool  # whether the outputs are surely this batch's
    given: dict[Any, Tensor]  # the model's integer arguments
    token_pulls: list[Tensor]  # see `Pass.pulls`
    copy: Tensor | None  # if the model got several copies of the batch at once, the rows of the first

    def keys(self) -> Tensor:
        """`[sentences, 1 + WAYS]`: the key of each row's labels, and then those of its ids, if the model took any."""
        of_labels, shape = keys_of(self.labels)[:, None], self.packing.shape if self.packing else self.labels.shape
        ids = _ids_in(self.given)
        if ids is None or len(ids) != shape[0] or (self.packing and ids.shape != shape):
            return nn.functional.pad(of_labels, (0, WAYS), value=NO_KEY)
        return torch.cat([of_labels.to(ids.device), row_keys(ids, self.given, self.packing)], dim=1)

    def pulls(self) -> Tensor | None:
        """The norm of each sentence's gradient at the encoder's output, once a backward pass has brought one."""
        if not self.token_pulls:
            return None
        squares = torch.stack(self.token_pulls).sum(dim=0)
        if self.copy is not None and len(squares) > len(self.copy):
            squares = squares[self.copy]
        if self.packing and squares.shape == self.packing.shape:
            squares = self.packing.unpacked(squares) * self.packing.filled(squares.device)
        return squares.sum(dim=1).sqrt() if len(squares) == len(self.labels) else None


class Reader:
    def __init__(
        self, model: nn.Module, head: nn.Linear | None, dataset: Any, needs_outputs: bool, needs_gradients: bool
    ) -> None:
        self._dataset, self._needs_outputs, self._has_head = dataset, needs_outputs, head is not None
        self.tap = Tap(needs_gradients)
        self._hooks = self.tap.attach(model, head)

    def read(
        self,
        labels: Tensor,
        features: Tensor | None,
        logits: Tensor | None,
        position_ids: Tensor | None,
        sentences: int | None,
    ) -> Seen:
        """Tensors that are None are taken from the forward pass. `sentences` is the batch's count, if it is known."""
        if not isinstance(labels, Tensor) or labels.dim() != 2 or labels.is_floating_point():
            got = f"{labels.dtype} {list(labels.shape)}" if isinstance(labels, Tensor) else type(labels).__name__
            raise InputError(f"labels must be an integer tensor of shape [batch, length], got {got}")
        given, passes, is_certain, pulls, copy = self.tap.given, self.tap.take(), True, list[Tensor](), None
        if passes:
            found, is_only = training_pass(passes, labels)
            if (copy := _first_copy(found, labels)) is not None:
                rows = found.logits.shape[:1]
                given = {name: part[copy] for name, part in found.given.items() if part.shape[:1] == rows}
                found = found._replace(features=found.features[copy], logits=found.logits[copy], given=given)
            is_certain = is_only or (features is not None and logits is not None)
            given, pulls = found.given, found.pulls
            features = found.features if features is None else features
            logits = found.logits if logits is None else logits
        if position_ids is not None:
            if position_ids.shape != labels.shape:
                raise InputError(
                    f"position_ids has shape {list(position_ids.shape)}, but labels has {list(labels.shape)}"
                )
            given = given | {"position_ids": position_ids}
        outputs = self._outputs(labels, features, logits) if self._needs_outputs else None
        packing = None if sentences == len(labels) else packing_of(labels, given)
        given = {name: part for name, part in given.items() if part is not labels and name != "labels"}
        if packing is None or (sentences is None and self._has_packed_items):
            return Seen(labels, outputs, None, is_certain, given, pulls, copy)
        labels = packing.unpacked_labels(labels)
        if outputs is not None:
            outputs = self._outputs(labels, packing.unpacked(outputs.features), packing.unpacked(outputs.scores))
        return Seen(labels, outputs, packing, is_certain, given, pulls, copy)

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    @cached_property
    def _has_packed_items(self) -> bool:
        """If the data set was packed beforehand, a row counts as one item, whatever its positions say."""
        items = (integer_fields(self._dataset[index]) for index in range(min(len(self._dataset), _ITEMS_LOOKED_AT)))
        return any((np.diff(item.get("position_ids", [])) <= 0).any() for item in items)

    def _outputs(self, labels: Tensor, features: Tensor | None, logits: Tensor | None) -> ModelOutputs:
        if features is None or logits is None:
            cause = "the head has not run since the last batch" if self._has_head else "the model's head was not found"
            raise InputError(
                f"{cause}: call observe after the forward pass, and pass head= (the last nn.Linear, or its name) to "
                "Selector, or features= and logits= to selector.observe"
            )
        for name, value in (("features", features), ("logits", logits)):
            if value.dim() != 3 or value.shape[:2] != labels.shape:
                raise InputError(f"{name} has shape {list(value.shape)}, but labels has {list(labels.shape)}")
        return ModelOutputs(features.detach(), logits.detach(), labels.to(features.device).long())


def _ids_in(given: dict[Any, Tensor]) -> Tensor | None:
    grids = id_grids(given)
    return grids.get("input_ids", next(iter(grids.values()), None))


def _first_copy(found: Pass, labels: Tensor) -> Tensor | None:
    """R-Drop gives the model several copies of a batch, one after another or interleaved. Finds the first's rows."""
    copies, rest = divmod(len(found.logits), max(1, len(labels)))
    if copies < 2 or rest or found.logits.shape[1:-1] != labels.shape[1:]:
        return None
    rows, ids = torch.arange(len(labels), device=found.logits.device), _ids_in(found.given)
    if ids is None or len(ids) != len(found.logits):
        return rows
    return (rows * copies).where((ids[::copies] == ids[1::copies]).all(), rows)
