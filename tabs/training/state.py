"""The parts of a run. setup.py builds them, step.py and loop.py move them on, and snapshot.py saves them."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from tabs.data.corpus import Sentence
from tabs.data.splits.division import Splits
from tabs.models.batch import Example
from tabs.models.margins import Margins
from tabs.models.tagger import Tagger
from tabs.selection.distributed import World
from tabs.selection.selection import Selection
from tabs.training.best import Best
from tabs.training.epoch_loss import EpochLoss
from tabs.training.objective import Objective
from tabs.training.optimizer import Optimizer
from tabs.training.settings import Recipe
from tabs.training.validation import ToScore


@dataclass(frozen=True)
class Training:
    # What stays as it is.
    splits: Splits
    sentences: list[Sentence]  # those to train on, with long items cut
    examples: list[Example]
    dev: ToScore
    recipe: Recipe
    description: dict[str, Any]
    objective: Objective
    world: World
    backend: str  # the vote's
    bf16: bool
    fits_head: bool
    skips_padding: bool

    # What a checkpoint holds.
    tagger: Tagger
    encoder: nn.Module  # the tagger; with several processes, in the wrapper that averages its gradients
    optimizer: Optimizer
    selection: Selection
    margins: Margins
    loss: EpochLoss
    best: Best
    epochs: list[dict[str, Any]]  # as in metrics.json
