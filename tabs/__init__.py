"""Teacher-aware Bayesian selection: cheaper training for token classifiers."""

import importlib.util
import sys
from typing import TYPE_CHECKING, Any

from tabs.migrations.pickles import pickled_modules

if TYPE_CHECKING:
    from tabs.data.api import read as read
    from tabs.encoder.savings import Savings as Savings
    from tabs.encoder.speed_up import savings as savings
    from tabs.encoder.speed_up import speed_up as speed_up
    from tabs.errors import InputError as InputError
    from tabs.inference.pipeline import Pipeline as Pipeline
    from tabs.inference.predictor import load as load
    from tabs.integrations.fit_head import fit_head as fit_head
    from tabs.integrations.lightning import SelectionCallback as SelectionCallback
    from tabs.integrations.selector import Selector as Selector
    from tabs.integrations.trainer import SelectiveTrainer as SelectiveTrainer
    from tabs.models.heads import CRF as CRF
    from tabs.models.heads import Autoregressive as Autoregressive
    from tabs.models.heads import Softmax as Softmax
    from tabs.reports.evaluation import evaluate as evaluate
    from tabs.selection.epoch_record import EpochRecord as EpochRecord
    from tabs.selection.settings import TeacherSettings as TeacherSettings
    from tabs.selection.teacher import Teacher as Teacher
    from tabs.training.api import train as train
    from tabs_kernels.noise import noise as noise
    from tabs_kernels.vote import Votes as Votes
    from tabs_kernels.vote import vote as vote
    from tabs_kernels.vote.report import check_vote as check_vote

# Loaded on first use, so that `tabs --help` does not wait for torch.
_HOMES = {
    "Autoregressive": "tabs.models.heads",
    "CRF": "tabs.models.heads",
    "EpochRecord": "tabs.selection.epoch_record",
    "InputError": "tabs.errors",
    "Pipeline": "tabs.inference.pipeline",
    "Savings": "tabs.encoder.savings",
    "Softmax": "tabs.models.heads",
    "SelectionCallback": "tabs.integrations.lightning",
    "SelectiveTrainer": "tabs.integrations.trainer",
    "Selector": "tabs.integrations.selector",
    "Teacher": "tabs.selection.teacher",
    "TeacherSettings": "tabs.selection.settings",
    "Votes": "tabs_kernels.vote",
    "check_vote": "tabs_kernels.vote.report",
    "evaluate": "tabs.reports.evaluation",
    "fit_head": "tabs.integrations.fit_head",
    "load": "tabs.inference.predictor",
    "noise": "tabs_kernels.noise",
    "read": "tabs.data.api",
    "savings": "tabs.encoder.speed_up",
    "speed_up": "tabs.encoder.speed_up",
    "train": "tabs.training.api",
    "vote": "tabs_kernels.vote",
}
# `import *` would fail on a name whose extra is not installed.
__all__ = [name for name in _HOMES if name != "SelectionCallback" or importlib.util.find_spec("lightning")]

sys.modules.update(pickled_modules())


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tabs' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(_HOMES)
