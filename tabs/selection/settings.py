"""The settings of selection. This does not import torch, so that the command line can show the defaults at once."""

import math
from dataclasses import dataclass, field

from tabs.errors import InputError

VOTE_SETTINGS = ("n_samples", "threshold", "sampling", "backend")
LEARNING_SETTINGS = ("initial_rho", "teacher_lr", "prior_pi", "prior_wide", "prior_narrow")


@dataclass(frozen=True)
class TeacherSettings:
    """How the teacher votes, and how `select="paper"` trains it.

    Args:
        n_samples, threshold, sampling, backend: as for `tabs.vote`.
        initial_rho: where every ρ starts. A weight's standard deviation is softplus(ρ).
        teacher_lr: Adam's learning rate for μ and ρ.
        prior_pi: the weight of the wide normal in the prior, which mixes two.
        prior_wide, prior_narrow: their standard deviations.

    Example:
        >>> import tabs
        >>> tabs.Teacher(16, 3, tabs.TeacherSettings(n_samples=8)).settings.n_samples
        8
    """

    n_samples: int = 32
    threshold: float = 1.0
    sampling: str = "weights"
    backend: str = "auto"

    initial_rho: float = -3.25
    teacher_lr: float = 4e-5
    prior_pi: float = 0.5
    prior_wide: float = 1.0
    prior_narrow: float = math.exp(-6)

    def __post_init__(self) -> None:
        rules = {
            "n_samples": (isinstance(self.n_samples, int) and 1 <= self.n_samples <= 256, "from 1 to 256"),
            "threshold": (0 <= self.threshold <= 1, "from 0 to 1"),
            "sampling": (self.sampling in ("weights", "logits"), "'weights' or 'logits'"),
            "initial_rho": (-80 < self.initial_rho < 80, "between -80 and 80"),
            "teacher_lr": (0 < self.teacher_lr < math.inf, "positive"),
            "prior_pi": (0 < self.prior_pi < 1, "between 0 and 1"),
            "prior_wide": (0 < self.prior_wide < math.inf, "positive"),
            "prior_narrow": (0 < self.prior_narrow < math.inf, "positive"),
        }
        for name, (holds, allowed) in rules.items():
            if not holds:
                raise InputError(f"{name} must be {allowed}, got {getattr(self, name)!r}")


@dataclass(frozen=True)
class SelectionSettings:
    select: str = "auto"
    epochs: float | None = None
    budget: float | None = None  # seconds
    keep: float | None = None
    teacher: TeacherSettings = field(default_factory=TeacherSettings)
