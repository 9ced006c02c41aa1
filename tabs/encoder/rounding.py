"""Decides whether training's forward pass may be in int8, by measuring what that does to a real batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tabs.encoder.linear import Products
from tabs.encoder.views import view_of
from tabs_kernels.encoder import has_int8_products

# Rounding may move the last hidden states by the larger of these: a share of their norm, or of what dropout does.
_HARMLESS, _SHARE_OF_DROPOUT = 0.02, 0.25
_CALLS_BETWEEN_CHECKS = 100  # a check costs about as much as a step


def int8_is_quicker(encoder: Any, device: torch.device) -> bool:
    """Whether int8 beats the script's own products. It does not where bf16 has matrix units: on a GPU, or with AMX."""
    has_tiles = torch.is_autocast_enabled("cpu") and getattr(torch.cpu, "_is_amx_tile_supported", lambda: False)()
    in_fp32 = (each.dtype == torch.float32 for each in encoder.parameters())
    return device.type == "cpu" and not has_tiles and has_int8_products() and all(in_fp32)


@dataclass
class RoundingCheck:
    is_harmless: bool = False
    calls_until_next: int = 0

    def allows_int8(self, encoder: Any, states_of: Callable[[Any, Products], Tensor]) -> bool:
        """Counts as a call. `states_of` gives the real tokens' last hidden states under a view of `encoder`."""
        if not self.calls_until_next:
            self.is_harmless, self.calls_until_next = _is_harmless(encoder, states_of), _CALLS_BETWEEN_CHECKS
        self.calls_until_next -= 1
        return self.is_harmless


def _is_harmless(encoder: Any, states_of: Callable[[Any, Products], Tensor]) -> bool:
    without_dropout = view_of(encoder, evaluating=True)
    with torch.no_grad(), torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
        exact = states_of(without_dropout, Products())
        rounding = (states_of(without_dropout, Products(in_int8=True)) - exact).norm()
        return bool(
            rounding < _HARMLESS * exact.norm()
            or rounding < _SHARE_OF_DROPOUT * (states_of(view_of(encoder), Products()) - exact).norm()
        )
