"""An embedding whose dense gradient is quick to make on a CPU."""

import weakref
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from tabs_kernels.tensors import PLAIN_TYPES

_released = WeakTensorKeyDictionary()  # for each table, the memory of a gradient that nothing refers to any more


class QuickEmbedding(nn.Embedding):
    """The gradient is as large as the table, and new in every step, so most of its time goes into page faults.

    So the last one's memory is used again, and comes from numpy, which asks Linux for huge pages where torch does not.
    """

    def forward(self, ids: Tensor) -> Tensor:
        is_usual = self.max_norm is None and not self.sparse and not self.scale_grad_by_freq
        return look_up(self.weight, ids, self.padding_idx) if is_usual else super().forward(ids)


def look_up(table: Tensor, ids: Tensor, padding: int | None) -> Tensor:
    fits = table.is_cpu and type(table) in PLAIN_TYPES and table.dtype == torch.float32
    if fits and not torch.compiler.is_compiling():
        return _Lookup.apply(table, ids, padding)
    return nn.functional.embedding(ids, table, padding)


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, ids: Tensor, padding: int | None) -> Tensor:
        context.save_for_backward(ids)
        context.shape, context.padding = table.shape, padding
        context.released = _released.setdefault(table, deque(maxlen=1))
        return torch.embedding(table, ids)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        of_table = _zeros(context.shape, context.released)
        of_table.index_add_(0, context.saved_tensors[0].flatten(), gradient.reshape(-1, context.shape[1]))
        if context.padding is not None:
            of_table[context.padding] = 0
        return of_table, None, None


def _zeros(shape: torch.Size, released: deque[Any]) -> Tensor:
    memory = released.pop() if released and released[0].shape == shape else np.empty(shape, np.float32)
    lent = memory.view()
    weakref.finalize(lent, released.append, memory)
    return torch.from_numpy(lent).zero_()
