"""The usual loss of a training step on the CPU, as one call to C and one node of the graph."""

from typing import Any

import torch
from torch import Tensor

from tabs_kernels.crf.api import BACKENDS
from tabs_kernels.derivatives import first_order_only
from tabs_kernels.tensors import PLAIN_TYPES

_MASK_TYPES = (torch.bool, torch.uint8)
_HALVES = (torch.bfloat16, torch.float16)


def summed_loss(
    scores: tuple[Tensor, Tensor, Tensor, Tensor],
    tags: Tensor,
    mask: Tensor | None,
    penalties: Tensor | None,
    reduction: str,
    sign: float,
) -> Tensor | None:
    """`sign` times the reduced negative log-likelihood. `scores` are the emissions, transitions, start and end.

    The arguments are unchecked. For any that is unusual or wrong it gives None, and the general way takes over.
    """
    if torch.compiler.is_compiling() or reduction not in ("sum", "mean", "token_mean"):
        return None
    cpu, emissions = BACKENDS.load("cpu"), scores[0]
    if isinstance(cpu, str) or type(emissions) not in PLAIN_TYPES or emissions.dim() != 3 or not emissions.numel():
        return None
    if emissions.dtype in _HALVES or not emissions.is_contiguous():
        emissions = (emissions.float() if emissions.dtype in _HALVES else emissions).contiguous()
        scores = (emissions, *scores[1:])
    if isinstance(mask, Tensor) and mask.dtype not in _MASK_TYPES:
        mask = mask.bool()
    batch, length, count = shape = emissions.shape
    _, transitions, start, end = scores
    if not (
        _is_ready(emissions, shape, torch.float32)
        and _is_ready(transitions, (count, count), torch.float32)
        and _is_ready(start, (count,), torch.float32)
        and _is_ready(end, (count,), torch.float32)
        and _is_ready(tags, (batch, length), torch.int64)
        and (mask is None or (isinstance(mask, Tensor) and _is_ready(mask, (batch, length), mask.dtype)))
        and (penalties is None or _is_ready(penalties, (count + 1, count + 1), torch.float32))
        and cpu.native.obstacle(emissions) is None
    ):
        return None
    wants_gradients = torch.is_grad_enabled() and (
        emissions.requires_grad or transitions.requires_grad or start.requires_grad or end.requires_grad
    )
    scale = 1 / batch if reduction == "mean" else 1
    results = cpu.likelihood(scores, mask, tags, penalties, sign, scale, reduction == "token_mean", wants_gradients)
    if results is None:
        return None
    return _WithGradients.apply((results, sign), *scores) if wants_gradients else results[0]


def _is_ready(value: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> bool:
    is_plain = type(value) in PLAIN_TYPES
    return is_plain and value.dtype is dtype and value.shape == shape and value.is_cpu and value.is_contiguous()


class _WithGradients(torch.autograd.Function):
    """Ties a value to the scores, when its gradients by them are already known."""

    @staticmethod
    def forward(ctx: Any, known: tuple[list[Tensor], float], *scores: Tensor) -> Tensor:
        """`known` has the value and the loss's gradients, and the sign that turns the loss into the value."""
        (value, *gradients), ctx.sign = known
        ctx.inputs = scores
        ctx.save_for_backward(*gradients)
        return value

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled() or type(gradient) is not Tensor or _is_batched(gradient):
            return _scaled(ctx, gradient)
        factor = gradient.item() * ctx.sign
        return None, *(ctx.saved_tensors if factor == 1 else torch._foreach_mul(ctx.saved_tensors, factor))


@first_order_only
def _scaled(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return None, *[known * (gradient * ctx.sign) for known in ctx.saved_tensors]


def _is_batched(gradient: Tensor) -> bool:
    """Under vmap, as in `is_grads_batched=True`, it stands for many numbers."""
    try:
        return not gradient.data_ptr()
    except RuntimeError:
        return True
