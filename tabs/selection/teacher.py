"""The paper's teacher: a Bayesian linear classifier that learns by Bayes by Backprop."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from tabs import state_file, storage
from tabs.errors import InputError
from tabs.selection.settings import TeacherSettings
from tabs_kernels.tensors import is_freed, plain

TRAINING_DRAWS = 2
LOGIT_NOISE = 1.2  # the standard deviation that a centred teacher's draws give a typical token's logits
_FILE, _VERSION = "teacher.safetensors", 1
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def centred_on(head: nn.Linear, mean_squared_norm: Tensor, noise: float = LOGIT_NOISE) -> tuple[Tensor, Tensor]:
    """μ and ρ of a teacher that needs no training: the student's own head, with noise to suit the features' scale."""
    weight = plain("the head's weight", head.weight.detach())
    if weight.dim() != 2 or not weight.numel() or is_freed(weight):
        raise InputError(
            "the head's weight is sharded, as under ZeRO-3, so the teacher cannot be centred on it: use "
            'select="paper", or call observe inside deepspeed.zero.GatheredParameters(head.parameters())'
        )
    bias = weight.new_zeros(len(weight)) if head.bias is None else plain("the head's bias", head.bias.detach())
    mu = torch.column_stack([weight, bias]).float()
    return mu, (noise / (mean_squared_norm + 1).sqrt()).expm1().log().expand_as(mu)


class Teacher(nn.Module):
    """μ and ρ are `[classes, hidden + 1]`, the bias last."""

    def __init__(self, classes: int, hidden: int, settings: TeacherSettings) -> None:
        super().__init__()
        self.settings = settings
        self.mu = nn.Parameter(torch.zeros(classes, hidden + 1))
        self.rho = nn.Parameter(torch.full((classes, hidden + 1), float(settings.initial_rho)))

    def loss(
        self, features: Tensor, labels: Tensor, epsilon: Tensor, share: float, added: Tensor | None = None
    ) -> Tensor:
        """share · (log q(w) − log P(w)) − log P(batch | w), averaged over the draws in `epsilon`.

        `features` is `[tokens, hidden]`, labels of -100 are left out, and `share` is the batch's share of the data.
        `added`, `[tokens, classes]`, is added to the logits.
        """
        draws, classes, _ = epsilon.shape
        sigma = functional.softplus(self.rho)
        weights = self.mu + sigma * epsilon
        log_posterior = -(sigma.log() + epsilon.square() / 2 + _LOG_SQRT_2PI).sum()
        stacked = weights.flatten(0, 1)
        logits = torch.addmm(stacked[:, -1:], stacked[:, :-1], features.T).view(draws, classes, -1)
        logits = logits if added is None else logits + added.T
        misfit = functional.cross_entropy(logits, labels.expand(draws, -1), reduction="sum")
        return (share * (log_posterior - self._log_prior(weights).sum()) + misfit) / draws

    def _log_prior(self, weights: Tensor) -> Tensor:
        def part(weight: float, scale: float) -> Tensor:
            return math.log(weight / scale) - _LOG_SQRT_2PI - squares / (2 * scale**2)

        settings, squares = self.settings, weights.square()
        # Summing the densities themselves would underflow to log(0).
        return torch.logaddexp(
            part(settings.prior_pi, settings.prior_wide), part(1 - settings.prior_pi, settings.prior_narrow)
        )


def save_teacher(folder: Path, judge_state: dict[str, Tensor]) -> None:
    """Only a trained teacher needs saving: a centred one follows from the model."""
    if "mu" in judge_state:
        state_file.save(
            folder / _FILE, {"format_version": _VERSION, "mu": judge_state["mu"], "rho": judge_state["rho"]}
        )


def load_teacher(folder: Path) -> tuple[Tensor, Tensor] | None:
    if not (folder / _FILE).is_file():
        return None
    saved = state_file.load(folder / _FILE)
    storage.check_version(saved, _VERSION, str(folder / _FILE))
    return saved["mu"], saved["rho"]
