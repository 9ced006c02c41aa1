"""When a run ends, and why."""

import math

from tabs.selection.assembly import DEFAULT_EPOCHS
from tabs.training.best import out_of_patience
from tabs.training.state import Training

# Both are shares of the first epoch's training loss.
_MOST_LEFT = 0.2  # a student that is slow to start levels off too, but with most of its loss left
_LEAST_GAIN = 0.1


def last_epoch(losses: list[float]) -> float:
    """Once the training loss has levelled off, half as many epochs again, over which the rate falls to zero."""
    if len(losses) < 2 or losses[-1] > _MOST_LEFT * losses[0] or losses[-2] - losses[-1] > _LEAST_GAIN * losses[0]:
        return math.inf
    return math.ceil(1.5 * len(losses))


def is_over(training: Training) -> bool:
    return training.selection.progress.finished or out_of_patience(training.epochs, training.recipe.training.patience)


def ended_by(training: Training) -> str:
    """A key of `reports.text.ENDINGS`."""
    progress = training.selection.progress
    if not progress.finished:
        return "patience"
    if progress.done < 1:
        return "selection"
    if progress.seconds >= progress.limits.seconds:
        return "budget"
    if progress.epochs_done < progress.limits.epochs:
        return "sentences"
    return "loss" if progress.is_open_ended and progress.limits.epochs < DEFAULT_EPOCHS else "epochs"
