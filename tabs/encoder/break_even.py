"""From how many tokens a pass is bound by its arithmetic, and not by starting kernels. Only then does less work pay.

No clock is read, so a seed gives one run. The figures for GPUs are estimates, which TABS_LEAST_WORK overrides.
"""

import os
from functools import cache
from typing import Any

import torch

from tabs.encoder.matmul import autocast_type
from tabs.errors import InputError

_WEIGHTS_PER_SQUARED_WIDTH = 12  # in a layer: 4 in the attention, and 8 in the feed-forward pair
# A layer's multiply-adds in the forward pass, below which a step waits for the host.
_LEAST_WORK_ON_CPU, _LEAST_WORK_ON_UNKNOWN_DEVICE = 2e8, 2e11
_HOST_CLOCKS = 750_000  # a GPU's clock cycles in a third of the 1.3 ms that the host needs for a layer's two passes
# Multiply-adds of one multiprocessor in a cycle, in fp32 and in half precision, from each compute capability on.
# A T4 (7.5) has four times the tensor cores that its power limit lets it use.
_RATES = {
    (0, 0): (128, 128),
    (7, 0): (64, 512),
    (7, 5): (64, 128),
    (8, 0): (64, 1024),
    (8, 6): (128, 256),
    (9, 0): (128, 2048),
    (10, 0): (128, 4096),
    (12, 0): (128, 256),
}
_PASS_ON_CPU = 320  # tokens: a further pass reads every weight again


def fewest_tokens(encoder: Any, device: torch.device) -> float:
    work = _given_work()
    if work is None and device.type == "cuda" and not torch.version.hip:
        dtype = autocast_type(device) or next(encoder.parameters()).dtype
        has_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
        work = least_work_on_card(*_card(device), dtype.itemsize < 4, has_tf32)
    elif work is None:
        work = _LEAST_WORK_ON_CPU if device.type == "cpu" else _LEAST_WORK_ON_UNKNOWN_DEVICE
    return work / (_WEIGHTS_PER_SQUARED_WIDTH * getattr(encoder.config, "hidden_size", 1) ** 2)


def cost_of_a_pass(encoder: Any, device: torch.device) -> int:
    """What one more pass through the layers costs, counted in tokens."""
    return _PASS_ON_CPU if device.type == "cpu" and _given_work() is None else int(fewest_tokens(encoder, device))


def least_work_on_card(capability: tuple[int, int], multiprocessors: int, in_half: bool, has_tf32: bool) -> int:
    fp32, half = _RATES[max(known for known in _RATES if known <= capability)]
    rate = half if in_half else half // 2 if has_tf32 and capability >= (8, 0) else fp32
    return _HOST_CLOCKS * multiprocessors * rate


@cache
def _card(device: torch.device) -> tuple[tuple[int, int], int]:
    card = torch.cuda.get_device_properties(device)
    return (card.major, card.minor), card.multi_processor_count


def _given_work() -> float | None:
    given = os.environ.get("TABS_LEAST_WORK")
    try:
        return float(given) if given else None
    except ValueError:
        raise InputError(f"TABS_LEAST_WORK must be a number of multiply-adds, got {given!r}") from None
