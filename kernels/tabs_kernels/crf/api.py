"""The CRF operations. `tabs.CRF` checks their arguments."""

from typing import Any

import torch
from torch import Tensor

from tabs_kernels.backends import Backends
from tabs_kernels.crf.problem import Potentials
from tabs_kernels.derivatives import first_order_only
from tabs_kernels.tensors import plain

BACKENDS = Backends("tabs_kernels.crf")


def log_partition(potentials: Potentials, path: Tensor | None = None, backend: str = "auto") -> Tensor:
    """`[batch]`, differentiable. With `path`, less that path's score: its negative log-likelihood."""
    potentials, path = potentials.plain(), None if path is None else plain("tags", path)
    if torch.is_grad_enabled() and any(scores.requires_grad for scores in potentials[:4]):
        return _LogPartition.apply(*potentials, path, backend)
    module, ready = _prepared(potentials, backend)
    return module.forward_backward(ready, path, False).value.to(_result_dtype(potentials))


@torch.no_grad()
def marginals(potentials: Potentials, backend: str = "auto") -> Tensor:
    """`[batch, length, tags]`, zero where masked."""
    module, ready = _prepared(potentials.plain(), backend)
    return module.forward_backward(ready, None, True).per_position.to(_result_dtype(potentials))


@torch.no_grad()
def best_paths(
    potentials: Potentials, gold: Tensor | None = None, costs: Tensor | None = None, backend: str = "auto"
) -> Tensor:
    """`[batch, length]`, -100 where masked. With `costs[gold tag, tag]`, the best by score plus cost."""
    module, ready = _prepared(potentials.plain(), backend)
    gold = None if gold is None else plain("tags", gold)
    costs = None if costs is None else plain("costs", costs).to(ready.emissions).contiguous()
    return module.viterbi(ready, gold, costs)


def _result_dtype(potentials: Potentials) -> torch.dtype:
    return torch.float64 if potentials.emissions.dtype == torch.float64 else torch.float32


def _prepared(potentials: Potentials, backend: str) -> tuple[Any, Potentials]:
    """The kernels work in float32, so float64 input gets the reference unless another is named."""
    if backend == "auto" and potentials.emissions.dtype == torch.float64:
        backend = "reference"
    name = BACKENDS.resolve(backend, potentials.emissions.device, potentials)
    return BACKENDS.load(name), potentials.cast(torch.float64 if name == "reference" else torch.float32)


class _LogPartition(torch.autograd.Function):
    """Both sweeps run in the forward pass, while their data is in the cache. The backward pass only scales."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        potentials, (path, backend) = Potentials._make(arguments[:5]), arguments[5:]
        module, ready = _prepared(potentials, backend)
        sums = module.forward_backward(ready, path, True)
        ctx.save_for_backward(sums.per_position, sums.per_transition)
        ctx.inputs = arguments[:4]
        return sums.value.to(_result_dtype(potentials))

    @staticmethod
    @first_order_only
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        per_position, per_transition = ctx.saved_tensors
        gradient = gradient[:, None, None]
        summed = (gradient * per_transition).sum(dim=0)
        return gradient * per_position, summed[:-2], summed[-2], summed[-1], None, None, None
