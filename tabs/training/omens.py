"""Warnings of a run that will learn nothing, or has."""

import logging
import math
from typing import Any

from tabs.training.state import Training

_FEW_STEPS = 100
_REMEDY = "raise --epochs or --budget, lower --batch-size, or label more"
_log = logging.getLogger(__name__)


def warn_of_few_steps(training: Training) -> None:
    an_epoch = math.ceil(len(training.examples) / training.recipe.training.batch_size / training.world.size)
    steps = an_epoch * training.selection.progress.limits.epochs
    if steps < _FEW_STEPS:
        _log.warning("this run takes at most %d steps, which is too few for a new model to learn; %s", steps, _REMEDY)


def warn_of_no_entities(metrics: dict[str, Any]) -> None:
    if metrics["entities"] and all(set(given) == {"O"} for given in metrics["dev"]["confusion"].values()):
        _log.warning("after %d steps the model finds no entity in the dev set; %s", metrics["steps"], _REMEDY)
