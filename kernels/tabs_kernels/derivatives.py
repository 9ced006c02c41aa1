"""Keeps a kernel that has only a first derivative from giving a wrong second one."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def first_order_only(backward: Callable[..., Any]) -> Callable[..., tuple[Tensor | None, ...]]:
    """For a `backward` that returns a tuple. Differentiating its results raises.

    torch's `once_differentiable` raises only under `Tensor.backward`. `torch.autograd.grad` skips its error, which is
    not connected to the inputs, and silently leaves out the kernel's terms. A kernel that does not save
    its inputs names them in `context.inputs`.
    """

    @functools.wraps(backward)
    def guarded(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return backward(context, *gradients)
        with torch.no_grad():
            results = backward(context, *gradients)
        sources = *gradients, *context.saved_tensors, *getattr(context, "inputs", ())
        return tuple(None if result is None else _Refusal.apply(result, *sources) for result in results)

    return guarded


class _Refusal(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, result: Tensor, *sources: Tensor | None) -> Tensor:
        return result.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> None:
        raise RuntimeError("the kernels in tabs.speed_up and tabs.CRF have no second derivative; train without them")
