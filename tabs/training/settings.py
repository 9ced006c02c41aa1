"""How to train. Free of torch, so that the command line can show the defaults at once."""

import math
from dataclasses import dataclass, field

from tabs.errors import InputError
from tabs.selection.settings import TeacherSettings


@dataclass(frozen=True)
class SelectionSettings:
    select: str = "auto"
    epochs: int | None = None
    budget: float | None = None  # seconds
    keep: float | None = None
    teacher: TeacherSettings = field(default_factory=TeacherSettings)


@dataclass(frozen=True)
class TrainingSettings:
    batch_size: int = 32
    lr: float | None = None  # None: the student's own default
    schedule: str = "linear"
    seed: int = 0
    device: str = "auto"
    precision: str = "auto"
    clock: str = "wall"

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise InputError(f"batch_size must be at least 1, got {self.batch_size}")
        if self.lr is not None and not 0 < self.lr < math.inf:
            raise InputError(f"lr must be positive, got {self.lr}")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"seed must be from 0 to 2**63 - 1, got {self.seed}")
