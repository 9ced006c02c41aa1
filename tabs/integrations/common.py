"""What the integrations share."""

from typing import Any

from torch.optim.lr_scheduler import ReduceLROnPlateau

from tabs.errors import InputError
from tabs.integrations.selector import Selector
from tabs.selection.checks import check_settings
from tabs.selection.policies import POLICIES


def check_policy(select: str) -> None:
    check_settings(select, None, None, None)
    if POLICIES[select].plan.weighs_losses:
        raise InputError(f"select={select!r} weighs each sentence's loss, which needs your own loop or `tabs train`")


def resume(selector: Selector, state: dict[str, Any]) -> None:
    """These libraries go by the loader's length, so an epoch that was saved at its end is ended now."""
    selector.load_state_dict(state)
    if selector._feed.resumed_at_the_end:
        selector.end_epoch()


def catch_up(scheduler: Any, progress: float, planned_steps: float) -> None:
    """Steps a schedule that was planned for all the data until it stands where the run does."""
    if isinstance(scheduler, ReduceLROnPlateau) or not hasattr(scheduler, "last_epoch"):
        return
    for _ in range(round(progress * planned_steps) - scheduler.last_epoch):
        scheduler.step()


def figures(selector: Selector) -> dict[str, float]:
    """The latest epoch's selection, for a logger."""
    record = selector.history[-1]
    names = ("sentences", "unsure", "disagreeing", "revisited")
    return {f"selection/{name}": float(getattr(record, name)) for name in names}
