"""Counts what a scan and a training pass would cost. No clock is read, so a seed gives one run."""

from typing import Any

from torch import nn

from tabs.models.packed.tokens import Tokens
from tabs.selection.in_batch import Costs

_INT8_SCAN = 0.6  # of a forward pass in fp32, on a processor without VNNI
# A layer's multiply-adds, below which its time goes into starting kernels, and a second pass only adds to that.
_LEAST_WORK_ON_CPU, _LEAST_WORK_ELSEWHERE = 2e8, 2e11


def costs_of(encoder: Any, tokens: Tokens, in_int8: bool) -> Costs | None:
    """None where selection cannot pay, whatever the vote says."""
    weights = trained = rounded = 0
    for module in encoder.modules():
        weight = module._parameters.get("weight")
        if weight is not None and weight.dim() > 1 and not isinstance(module, nn.Embedding):
            weights += weight.numel()
            trained += weight.numel() * weight.requires_grad
            rounded += weight.numel() * (in_int8 and type(module) is nn.Linear and weight.element_size() == 4)
    work = len(tokens.ids) * weights / (getattr(encoder.config, "num_hidden_layers", None) or 1)
    if not trained or work < (_LEAST_WORK_ON_CPU if tokens.ids.is_cpu else _LEAST_WORK_ELSEWHERE):
        return None
    # The backward pass costs a forward pass for the inputs' gradients, and one for the weights'.
    return Costs(scan=1 - (1 - _INT8_SCAN) * rounded / weights, training=2 + trained / weights)
