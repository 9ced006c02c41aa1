"""What a CRF back end takes and gives. Each has `obstacle`, `forward_backward` and `viterbi`."""

from typing import NamedTuple

import torch
from torch import Tensor

from tabs_kernels.tensors import plain

NO_TAG = -100


class Potentials(NamedTuple):
    """Scores of -inf forbid. Positions where `mask` is false are stepped over, and are never read."""

    emissions: Tensor  # [batch, length, tags]
    transitions: Tensor  # [from, to]
    start: Tensor  # [tags]
    end: Tensor  # [tags]
    mask: Tensor  # [batch, length], bool

    def cast(self, dtype: torch.dtype) -> "Potentials":
        return Potentials(*(scores.to(dtype).contiguous() for scores in self[:4]), mask=self.mask.contiguous())  # type: ignore[misc]

    def plain(self) -> "Potentials":
        return Potentials._make(map(plain, self._fields, self))

    def to(self, device: torch.device | str) -> "Potentials":
        return Potentials._make(field.to(device) for field in self)

    def empty_sums(self, gradients: bool) -> "Sums":
        batch, length, tags = self.emissions.shape
        rows = batch if gradients else 0
        return Sums(
            *(self.emissions.new_empty(shape) for shape in ((batch,), (rows, length, tags), (rows, tags + 2, tags)))
        )


class Sums(NamedTuple):
    """The log-partition, less the score of the given path if there is one, and its gradients if they were asked for.

    Without a path the gradients are the marginals. A sentence with no position has the value 0.
    """

    value: Tensor  # [batch]
    per_position: Tensor  # [batch, length, tags]: by the emissions
    per_transition: Tensor  # [batch, tags + 2, tags]: by the transitions, then by start and by end
