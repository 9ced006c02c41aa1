"""Dropout that draws its mask quickly on a CPU, where torch's takes an eighth of a small encoder's step."""

import torch
from torch import Tensor, nn

_LEVELS = 2**16


class QuickDropout(nn.Dropout):
    """Cuts each 64 random bits of torch's stream into four draws, so `p` is rounded to a multiple of 2⁻¹⁶."""

    def forward(self, values: Tensor) -> Tensor:
        dropped = round(self.p * _LEVELS)
        if not (self.training and values.is_cpu and 0 < dropped < _LEVELS) or torch.compiler.is_compiling():
            return super().forward(values)
        bits = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: values.numel()].view(values.shape)
        kept = draws.clamp_(dropped - _LEVELS // 2 - 1, dropped - _LEVELS // 2).sub_(dropped - _LEVELS // 2 - 1)
        return (values * kept.to(values.dtype)).mul_(_LEVELS / (_LEVELS - dropped))


def use_quick_dropout(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            if type(child) is nn.Dropout:
                setattr(parent, name, QuickDropout(child.p).train(child.training))
