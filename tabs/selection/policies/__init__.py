"""A policy is a judge and a plan. To add one, write them in a file and add a row here."""

from typing import NamedTuple

from tabs.selection.judge import Judge
from tabs.selection.plan import Plan
from tabs.selection.policies.auto import AutoPlan
from tabs.selection.policies.baselines import InfoBatchPlan, LossJudge, RandomPlan, TopKPlan
from tabs.selection.policies.paper import ScannedPlan, TrainedJudge
from tabs.selection.policies.scanless import CentredJudge, DoubtedPlan
from tabs.selection.settings import LEARNING_SETTINGS, VOTE_SETTINGS


class Policy(NamedTuple):
    judge: type[Judge]
    plan: type[Plan]
    reads: tuple[str, ...] = ()  # of the settings that only some policies do
    selects_in_batch: bool = False


POLICIES = {
    "auto": Policy(CentredJudge, AutoPlan, (*VOTE_SETTINGS, "crop"), selects_in_batch=True),
    "scanless": Policy(CentredJudge, DoubtedPlan, (*VOTE_SETTINGS, "crop")),
    "paper": Policy(TrainedJudge, ScannedPlan, (*VOTE_SETTINGS, *LEARNING_SETTINGS)),
    "none": Policy(Judge, Plan),
    "random": Policy(Judge, RandomPlan),
    "topk": Policy(LossJudge, TopKPlan),
    "infobatch": Policy(LossJudge, InfoBatchPlan),
}
