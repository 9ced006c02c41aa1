"""What the integrations share."""

import math
from typing import Any

from torch.optim.lr_scheduler import ReduceLROnPlateau

from tabs.errors import InputError
from tabs.integrations.selector import Selector
from tabs.selection.policies import POLICIES, check_settings

_WORKER_SETTINGS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)


def worker_settings(loader: Any) -> dict[str, Any]:
    return {name: getattr(loader, name) for name in _WORKER_SETTINGS}


def check_policy(select: str) -> None:
    check_settings(select, None, None, None)
    if POLICIES[select].sampler.weighs_losses:
        raise InputError(f"select={select!r} weighs each sentence's loss, which needs your own loop or `tabs train`")


def catch_up(scheduler: Any, progress: float, planned_steps: float) -> None:
    """Steps a schedule that was planned for all the data until it stands where the run does."""
    if isinstance(scheduler, ReduceLROnPlateau) or not hasattr(scheduler, "last_epoch"):
        return
    for _ in range(math.floor(progress * planned_steps + 1e-6) - scheduler.last_epoch):  # never past the plan's end
        scheduler.step()


def figures(selector: Selector) -> dict[str, float]:
    """The latest epoch's selection, for a logger."""
    record = selector.history[-1]
    names = ("sentences", "unsure", "disagreeing", "revisited")
    return {f"selection/{name}": float(getattr(record, name)) for name in names}
