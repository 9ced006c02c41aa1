"""A policy is a scorer and a sampler. To add one, write them in a file and add a row here."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tabs.errors import InputError
from tabs.selection.policies.auto import CentredScorer, RestingSampler
from tabs.selection.policies.baselines import InfoBatchSampler, LossScorer, RandomShareSampler, TopKSampler
from tabs.selection.policies.paper import ScannedSampler, TrainedScorer
from tabs.selection.sampler import EpochSampler
from tabs.selection.scorer import Scorer
from tabs.selection.settings import LEARNING_SETTINGS, VOTE_SETTINGS


class Policy(NamedTuple):
    scorer: type[Scorer]
    sampler: type[EpochSampler]
    reads: tuple[str, ...] = ()  # the settings that it uses, among those that some policies ignore


POLICIES = {
    "auto": Policy(CentredScorer, RestingSampler, (*VOTE_SETTINGS, "crop")),
    "scanless": Policy(CentredScorer, RestingSampler, VOTE_SETTINGS),  # with an exact backward pass
    "paper": Policy(TrainedScorer, ScannedSampler, (*VOTE_SETTINGS, *LEARNING_SETTINGS)),
    "none": Policy(Scorer, EpochSampler),
    "random": Policy(Scorer, RandomShareSampler),
    "topk": Policy(LossScorer, TopKSampler),
    "infobatch": Policy(LossScorer, InfoBatchSampler),
}


def check_settings(select: str, epochs: float | None, budget: float | None, keep: float | None) -> None:
    if select not in POLICIES:
        raise InputError(f"select must be one of {', '.join(POLICIES)}; got {select!r}")
    if epochs is not None and not 0 < epochs < math.inf:
        raise InputError(f"epochs must be positive, got {epochs!r}")
    if budget is not None and not 0 < budget < math.inf:
        raise InputError(f"budget must be a positive number of seconds, got {budget}")
    if keep is not None and POLICIES[select].sampler.default_keep is None:
        keeping = [name for name, policy in POLICIES.items() if policy.sampler.default_keep]
        raise InputError(f"keep applies to {', '.join(keeping)}, not to {select}")
    if keep is not None and not 0 < keep <= 1:
        raise InputError(f"keep must be above 0 and at most 1, got {keep}")


def ignored(given: Iterable[str], chosen: Sequence[str]) -> dict[str, list[str]]:
    """Maps each given setting that none of the chosen policies reads to the policies that do read it."""
    readers = {setting: [name for name, policy in POLICIES.items() if setting in policy.reads] for setting in given}
    return {setting: names for setting, names in readers.items() if names and not set(names) & set(chosen)}
