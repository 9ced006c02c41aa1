"""How to train. Free of torch, so that the command line can show the defaults at once."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tabs import migrations
from tabs.data.splits.division import Splits
from tabs.errors import InputError
from tabs.keywords import check_choice, check_range, flattened
from tabs.models.settings import MOST_PATHS, ModelSettings
from tabs.selection.settings import SelectionSettings

SCHEDULES = ("held", "linear", "constant")
PRECISIONS = ("auto", "fp32", "bf16")
CLOCKS = ("wall", "cpu")
LOGS = ("tensorboard",)
_LARGEST_BATCH = 10**12  # more than any corpus; it keeps the arithmetic on batch sizes within int64
_LARGEST_RATE = 1e30  # past that, the optimizer's float32 overflows


@dataclass(frozen=True)
class LossSettings:
    loss: str | None = None  # None: the head's likelihood
    cost: str | None = None  # a name, or a JSON file
    n_best: int = 8
    pretrain: float | None = None  # the share of the run that is trained by likelihood first
    scheduled_sampling: float = 0.0  # the rate reached at the end
    dynamic_oracle: bool = False

    def __post_init__(self) -> None:
        for name in ("pretrain", "scheduled_sampling"):
            if not 0 <= (getattr(self, name) or 0) <= 1:
                raise InputError(f"{name} must be from 0 to 1, got {getattr(self, name)}")
        check_range("n_best", self.n_best, 1, MOST_PATHS)


@dataclass(frozen=True)
class TrainingSettings:
    batch_size: int = 32
    lr: float | None = None  # None: the student's own default
    schedule: str = "held"
    seed: int = 0
    device: str = "auto"
    precision: str = "auto"
    clock: str = "wall"
    crop: bool = True  # whether "auto" samples the backward pass
    objective: LossSettings = field(default_factory=LossSettings)
    classifier_lr: float | None = None  # None: up to ten times `lr`
    fit_head: bool = True  # a new classifier is first fitted to a pretrained encoder's features
    beta2: float = 0.98  # Adam's
    keep_best: bool = False
    patience: int | None = None  # epochs
    cut: bool = True  # whether long items are cut into sentences

    def __post_init__(self) -> None:
        check_range("batch_size", self.batch_size, 1, _LARGEST_BATCH)
        for name, rate in (("lr", self.lr), ("classifier_lr", self.classifier_lr)):
            if rate is not None and not 0 < rate < math.inf:
                raise InputError(f"{name} must be positive, got {rate}")
            check_range(name, rate, 0, _LARGEST_RATE)
        if not 0 <= self.seed < 2**63:
            raise InputError(f"seed must be from 0 to 2**63 - 1, got {self.seed}")
        if not 0 <= self.beta2 < 1:
            raise InputError(f"beta2 must be from 0 to below 1, got {self.beta2}")
        check_range("patience", self.patience, 1)
        for name, choices in (("schedule", SCHEDULES), ("precision", PRECISIONS), ("clock", CLOCKS)):
            check_choice(name, getattr(self, name), choices)


class Recipe(NamedTuple):
    """Everything but the data that decides a run's result."""

    model: ModelSettings
    selection: SelectionSettings = SelectionSettings()
    training: TrainingSettings = TrainingSettings()

    @property
    def samples(self) -> bool:
        """Whether the encoder's backward pass may be sampled."""
        return self.selection.select == "auto" and self.training.crop


@dataclass(frozen=True)
class FolderSettings:
    """How a run uses its folder. None of this changes its result."""

    resume: bool = False
    overwrite: bool = False
    checkpoint_every: float = 300  # seconds
    log: str | None = None

    def __post_init__(self) -> None:
        if self.resume and self.overwrite:
            raise InputError("resume goes on with a run and overwrite replaces it, so give only one of them")
        if self.log is not None:
            check_choice("log", self.log, LOGS)


def describe(splits: Splits, recipe: Recipe) -> dict[str, Any]:
    """The settings and the data's fingerprints as one flat dict, which checkpoints and metrics.json store."""
    described: dict[str, Any] = {"train": splits.train.name, "undivided_data": splits.undivided}
    described |= splits.fingerprints() | {"splitting": splits.splitting}
    return described | flattened(*recipe)


def check_unchanged(before: dict[str, Any], now: dict[str, Any], place: str) -> None:
    """Refuses to resume a run with other settings or data. Only the data's content counts, so its files may move."""
    changed = [
        f"{name} was {was!r} and is {now[name]!r}"
        for name, was in migrations.settings(before).items()
        if name != "train" and now.get(name, was) != was
    ]
    if changed:
        raise InputError(f"{place} was begun with other data or settings: {'; '.join(changed)}")
