"""Counts what a scan and a training pass would cost. No clock is read, so a seed gives one run."""

from typing import Any, NamedTuple

from torch import nn

from tabs.models.packed.tokens import Tokens

_INT8_SCAN = 0.6  # of a forward pass in fp32, on a processor without VNNI
# A layer's multiply-adds, below which its time goes into starting kernels, and a second pass only adds to that.
_LEAST_WORK_ON_CPU, _LEAST_WORK_ELSEWHERE = 2e8, 2e11


class Costs(NamedTuple):
    """Of a token, in forward passes."""

    scan: float
    training: float

    def pays(self, trained_share: float) -> bool:
        """The chosen tokens' forward pass counts even where the scan's is kept, so a close call goes to all data."""
        return self.scan + trained_share * self.training < self.training


def costs_of(encoder: Any, tokens: Tokens, in_int8: bool) -> Costs | None:
    """None where selection cannot pay, whatever the vote says."""
    weights = trained = passed_back = rounded = 0
    has_gradients = False  # the backward pass stops at the lowest layer that learns
    for module in encoder.modules():
        own = module._parameters
        has_gradients = has_gradients or any(each is not None and each.requires_grad for each in own.values())
        weight = own.get("weight")
        if weight is not None and weight.dim() > 1 and not isinstance(module, nn.Embedding):
            weights += weight.numel()
            trained += weight.numel() * weight.requires_grad
            passed_back += weight.numel() * has_gradients
            rounded += weight.numel() * (in_int8 and type(module) is nn.Linear and weight.element_size() == 4)
    work = len(tokens.ids) * weights / (getattr(encoder.config, "num_hidden_layers", None) or 1)
    if not trained or work < (_LEAST_WORK_ON_CPU if tokens.ids.is_cpu else _LEAST_WORK_ELSEWHERE):
        return None
    # The backward pass costs a forward pass for the inputs' gradients, and one for the weights'.
    return Costs(scan=1 - (1 - _INT8_SCAN) * rounded / weights, training=1 + (passed_back + trained) / weights)
