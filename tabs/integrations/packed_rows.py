"""Finds the sentences of a packed batch, whose rows hold several, and gives each a row of its own."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tabs.models.batch import IGNORED
from tabs_kernels.tensors import sent_to


class PackedRows(NamedTuple):
    cells: Tensor  # [sentences, longest]: places in the flattened batch, or -1 past a sentence's end
    shape: torch.Size  # the shape of the packed labels

    def unpacked(self, values: Tensor) -> Tensor:
        return values.flatten(0, 1)[sent_to(self.cells, values.device)]

    def unpacked_labels(self, labels: Tensor) -> Tensor:
        return self.unpacked(labels).long().where(self.filled(labels.device), IGNORED)

    def filled(self, device: torch.device) -> Tensor:
        return sent_to(self.cells, device) >= 0

    def packed(self, flags: Tensor) -> Tensor:
        flat = flags.new_zeros(self.shape.numel() + 1)
        flat[sent_to(self.cells, flags.device)] = flags
        return flat[:-1].view(self.shape)


def packing_of(labels: Tensor, given: Mapping[Any, Any]) -> PackedRows | None:
    """Returns None unless the model's arguments, in `given`, show that a row holds several sentences."""
    if (begins := _beginnings(labels.shape, given)) is None:
        return None
    begins[:, 0] = True
    firsts = np.flatnonzero(begins)
    lengths = np.diff(firsts, append=begins.size)
    if len(labels) > 1 or "attention_mask" in given:
        # Padding restarts the positions too. It is told from a sentence by lying before or after all of a row's labels.
        counts = (labels != IGNORED).cpu().numpy().cumsum(axis=1)
        rows, columns = np.divmod(firsts, labels.shape[1])
        before = np.where(columns > 0, counts[rows, columns - 1], 0)
        is_sentence = (counts[rows, columns + lengths - 1] > 0) & (before < counts[rows, -1])
        firsts, lengths = firsts[is_sentence], lengths[is_sentence]
    if len(np.unique(firsts // labels.shape[1])) == len(firsts):
        return None
    steps = np.arange(lengths.max())
    return PackedRows(torch.from_numpy(np.where(steps < lengths[:, None], firsts[:, None] + steps, -1)), labels.shape)


def _beginnings(shape: torch.Size, given: Mapping[Any, Any]) -> NDArray[np.bool_] | None:
    for name, starts_anew in (("position_ids", np.less_equal), ("seq_idx", np.not_equal)):
        if isinstance(values := given.get(name), Tensor) and values.shape == shape:
            return starts_anew(np.diff(values.cpu().numpy(), prepend=0), 0)
    for name in ("cu_seq_lens_q", "cu_seqlens"):
        if isinstance(offsets := given.get(name), Tensor):
            return np.isin(np.arange(shape.numel()), offsets.cpu().numpy()).reshape(shape)
    return None
