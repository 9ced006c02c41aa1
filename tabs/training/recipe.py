"""From the keywords of `tabs.train` and `tabs compare` to a recipe."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tabs import keywords
from tabs.errors import InputError
from tabs.models.heads import HEADS
from tabs.models.settings import BILSTM, ModelSettings
from tabs.models.tagger import saved_head
from tabs.selection.policies import POLICIES, ignored
from tabs.selection.settings import LEARNING_SETTINGS, SelectionSettings
from tabs.training.settings import Recipe, TrainingSettings

RECIPE_KEYWORDS = keywords.names(ModelSettings, SelectionSettings, TrainingSettings)
# A resumed run keeps these unless they are given, since their defaults may have been others when it began.
_INHERITED = ("head", "schedule", "fit_head", "beta2", "cut", "new_classifier")


def recipe_from(given: Mapping[str, Any], begun_with: Mapping[str, Any] | None = None) -> Recipe:
    """`begun_with` has the stored settings of the run or study that is being resumed."""
    values: dict[str, Any] = {}
    model = keywords.filled(ModelSettings, {"model": given["model"]}).model
    if model != BILSTM and (saved := saved_head(model)):
        takes_the_loss = "loss" not in given or given["loss"] in HEADS[saved["head"]].losses
        values["head"] = saved["head"] if takes_the_loss else ModelSettings.head
    if begun_with:
        values |= {name: begun_with[name] for name in _INHERITED}
    values |= given
    return Recipe(
        keywords.filled(ModelSettings, values),
        keywords.filled(SelectionSettings, values),
        keywords.filled(TrainingSettings, values),
    )


def check_policy_settings(given: Mapping[str, Any], policies: Sequence[str]) -> None:
    """Warns of each setting that none of these policies reads. One for training the teacher is refused instead."""
    for policy in policies:
        keywords.check_choice("select", policy, POLICIES)
    stated = [name for name, value in given.items() if (name, value) != ("crop", True)]
    for name, readers in ignored(stated, policies).items():
        flag = "--no-crop" if name == "crop" else f"--{name.replace('_', '-')}"
        if name in LEARNING_SETTINGS:
            raise InputError(f"{flag} needs --select paper: no other policy trains a teacher")
        message = f"{flag} does nothing with --select {' '.join(policies)}; it is for {' and '.join(readers)}"
        warnings.warn(message, stacklevel=3)
