"""What SelectiveTrainer and Lightning's callback share."""

import math
from contextlib import ExitStack
from importlib import metadata
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from tabs.errors import InputError
from tabs.integrations.selector import Selector
from tabs.selection.policies import POLICIES, check_settings

ROUNDING = 1e-6  # far below one step, and far above the error of a count that was computed in floats


def worker_settings(loader: Any) -> dict[str, Any]:
    of_workers = "num_workers", "worker_init_fn", "multiprocessing_context", "persistent_workers"
    of_fetching = "pin_memory", "timeout", "prefetch_factor"
    return {name: getattr(loader, name) for name in of_workers + of_fetching}


def unknown_release(package: str, name: str, user: str) -> InputError:
    """Each integration needs one private name of its library, which documents no hook for the job."""
    return InputError(
        f"{package} {metadata.version(package)} lacks the {name} that {user} needs: install an earlier {package} "
        "or a later tabs, or use tabs.Selector in a loop of your own"
    )


def check_policy(select: str) -> None:
    check_settings(select, None, None, None)
    if POLICIES[select].sampler.weighs_losses:
        raise InputError(f"select={select!r} weighs each sentence's loss, which needs your own loop or `tabs train`")


def catch_up(scheduler: Any, progress: float, planned_steps: float) -> None:
    """Steps a schedule that was planned for all the data until it stands where the run does."""
    if isinstance(scheduler, ReduceLROnPlateau) or not hasattr(scheduler, "last_epoch"):
        return
    for _ in range(math.floor(progress * planned_steps + ROUNDING) - scheduler.last_epoch):
        scheduler.step()


def lower_the_rate(optimizer: Any, selector: Selector, hooks: ExitStack) -> None:
    """Applies the policy's factor until `hooks` is closed. Only inside a step, as schedules build on the last rate."""
    while hasattr(optimizer, "optimizer"):  # the wrappers of Accelerate and DeepSpeed
        optimizer = optimizer.optimizer
    open_steps: list[list[tuple[dict[str, Any], Any]]] = []  # a subclass's step may call its parent's

    def lower(*_: Any) -> None:
        groups = [] if open_steps else optimizer.param_groups
        open_steps.append([(group, group["lr"]) for group in groups if group.get("lr") is not None])
        for group, rate in open_steps[-1]:
            group["lr"] = rate * selector._selection.rate_factor

    def restore(*_: Any) -> None:
        for group, rate in open_steps.pop():
            group["lr"] = rate

    if isinstance(optimizer, Optimizer):
        hooks.enter_context(optimizer.register_step_pre_hook(lower))
        hooks.enter_context(optimizer.register_step_post_hook(restore))


def figures(selector: Selector) -> dict[str, float]:
    """The latest epoch's selection, for a logger."""
    record = selector.history[-1]
    names = ("sentences", "unsure", "disagreeing", "revisited")
    return {f"selection/{name}": float(getattr(record, name)) for name in names}
