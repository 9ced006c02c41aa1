"""An embedding whose dense gradient is quick to make on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tabs_kernels.tensors import PLAIN_TYPES


class QuickEmbedding(nn.Embedding):
    """The gradient is as large as the table, and new in every step, so most of its time goes into page faults.

    numpy asks Linux for huge pages, and torch does not. That spares a small encoder a tenth of a selecting step.
    """

    def forward(self, ids: Tensor) -> Tensor:
        is_usual = self.max_norm is None and not self.sparse and not self.scale_grad_by_freq
        if is_usual and type(self.weight) in PLAIN_TYPES and self.weight.dtype == torch.float32:
            return _Lookup.apply(self.weight, ids, self.padding_idx)
        return super().forward(ids)


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, ids: Tensor, padding: int | None) -> Tensor:
        context.save_for_backward(ids)
        context.shape, context.padding = table.shape, padding
        return torch.embedding(table, ids)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        of_table = torch.from_numpy(np.empty(context.shape, np.float32)).zero_()
        of_table.index_add_(0, context.saved_tensors[0].flatten(), gradient.reshape(-1, context.shape[1]))
        if context.padding is not None:
            of_table[context.padding] = 0
        return of_table, None, None
