"""A policy decides which sentences each epoch trains on. To add one, subclass `Policy` and add a row here."""

from tabs.selection.policies.auto import Auto
from tabs.selection.policies.base import Policy
from tabs.selection.policies.baselines import InfoBatch, Random, TopK
from tabs.selection.policies.paper import Paper

POLICIES: dict[str, type[Policy]] = {
    "auto": Auto,
    "paper": Paper,
    "none": Policy,
    "random": Random,
    "topk": TopK,
    "infobatch": InfoBatch,
}
