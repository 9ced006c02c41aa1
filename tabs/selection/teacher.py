"""The paper's teacher: a Bayesian linear classifier that learns by Bayes by Backprop."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from tabs import state_file, storage
from tabs.errors import InputError
from tabs.models.batch import IGNORED
from tabs.selection.settings import VOTE_SETTINGS, TeacherSettings
from tabs_kernels.arguments import check_fits, check_tensor, whole_number
from tabs_kernels.tensors import is_freed, plain
from tabs_kernels.vote import Votes, vote
from tabs_kernels.vote.problem import MAX_CLASSES, MAX_SAMPLES

TRAINING_DRAWS = 2  # draws of the weights in a step of training
LOGIT_NOISE = 1.2  # the standard deviation that the draws of `Teacher.from_linear` give a typical token's logits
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
    """A Bayesian linear classifier: each weight is normal, with mean μ and standard deviation softplus(ρ).

    Its parameters are `mu` and `rho`, `[classes, hidden]`, and `bias_mu` and `bias_rho`, `[classes]`.

    Args:
        hidden: the width of the features.
        classes: the number of tags, from 2 to 512.
        settings: the first ρ, the prior, and the defaults of `vote`. μ starts at 0.

    Example:
        >>> import torch, tabs
        >>> features, labels = torch.randn(20, 16), torch.randint(3, (20,))
        >>> teacher = tabs.Teacher(16, 3)
        >>> teacher.loss(features, labels).backward()
        >>> teacher.vote(features, labels, lengths=[12, 8]).selected.shape
        torch.Size([2])
    """

    def __init__(self, hidden: int, classes: int, settings: TeacherSettings | None = None) -> None:
        super().__init__()
        hidden, classes = whole_number("hidden", hidden, 1), whole_number("classes", classes, 2, MAX_CLASSES)
        if not isinstance(settings, TeacherSettings | None):
            raise TypeError(f"settings must be a tabs.TeacherSettings, got {type(settings).__name__}")
        self.settings = settings or TeacherSettings()
        self.mu = nn.Parameter(torch.zeros(classes, hidden))
        self.rho = nn.Parameter(torch.full((classes, hidden), float(self.settings.initial_rho)))
        self.bias_mu = nn.Parameter(torch.zeros(classes))
        self.bias_rho = nn.Parameter(torch.full((classes,), float(self.settings.initial_rho)))

    @classmethod
    def from_linear(
        cls, layer: nn.Linear, features: Tensor | None = None, settings: TeacherSettings | None = None
    ) -> Self:
        """A teacher whose μ is a copy of the layer's weights, in float32 on its device.

        Args:
            layer: usually the student's last layer.
            features: some of the layer's inputs, `[..., hidden]`, without padding. ρ is then chosen so that the draws
                move a typical token's logits by 1.2. Without them it is `initial_rho`.
            settings: as for `Teacher`.

        Returns:
            A teacher that can vote at once, or be trained further.

        Example:
            >>> import torch, tabs
            >>> layer, features = torch.nn.Linear(16, 3), torch.randn(20, 16)
            >>> torch.allclose(tabs.Teacher.from_linear(layer, features)(features), layer(features))
            True
        """
        if not isinstance(layer, nn.Linear):
            raise TypeError(f"layer must be a torch.nn.Linear, got {type(layer).__name__}")
        teacher = cls(layer.in_features, layer.out_features, settings).to(layer.weight.device)
        with torch.no_grad():
            rows = teacher.mu if features is None else teacher._checked(features).flatten(0, -2)
            mu, rho = centred_on(layer, rows.square().sum(dim=1).mean())
            teacher.mu.copy_(mu[:, :-1])
            teacher.bias_mu.copy_(mu[:, -1])
            if features is not None:
                if not rho.isfinite().all():
                    raise InputError(f"features of shape {list(features.shape)} is empty, or holds NaN or infinity")
                teacher.rho.copy_(rho[:, :-1])
                teacher.bias_rho.copy_(rho[:, -1])
        return teacher

    def forward(self, features: Tensor) -> Tensor:
        """The logits at w = μ, `[..., classes]`."""
        return functional.linear(self._checked(features), self.mu, self.bias_mu)

    def loss(
        self,
        features: Tensor,
        labels: Tensor,
        mask: Tensor | None = None,
        *,
        share: float = 1.0,
        n_samples: int = TRAINING_DRAWS,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """Bayes by Backprop's loss: share · (log q(w) − log P(w)) − log P(labels | w), averaged over draws of w.

        Args:
            features: `[tokens, hidden]` or `[batch, length, hidden]`. Detach them to leave the student alone.
            labels: `[tokens]` or `[batch, length]`. A token whose label is -100 is left out.
            mask: of the labels' shape, false where a token is left out.
            share: this batch's share of the data, so 1 / batches. The prior then counts once in an epoch.
            n_samples: the number of draws.
            generator: for the draws; by default torch's own.

        Returns:
            A scalar, summed over the tokens.

        Example:
            >>> import torch, tabs
            >>> tabs.Teacher(16, 3).loss(torch.randn(4, 5, 16), torch.randint(3, (4, 5)), share=1 / 100).backward()
        """
        if not 0 <= share < math.inf:
            raise InputError(f"share must be at least 0, got {share}")
        features = self._checked(features)
        labels = self._counted_labels(labels, mask, features)
        features = features.where(labels[..., None] != IGNORED, 0)  # padding may hold NaN
        mu, rho = torch.column_stack([self.mu, self.bias_mu]), torch.column_stack([self.rho, self.bias_rho])
        shape = (whole_number("n_samples", n_samples, 1, MAX_SAMPLES), *mu.shape)
        epsilon = torch.randn(shape, generator=generator, device=generator.device if generator else mu.device).to(mu)
        with torch.autocast(mu.device.type, enabled=False):
            return variational_loss(mu, rho, self.settings, features.flatten(0, -2), labels.flatten(), epsilon, share)

    def vote(
        self,
        features: Tensor,
        student_labels: Tensor | None = None,
        lengths: Tensor | Sequence[int] | None = None,
        mask: Tensor | None = None,
        **options: Any,
    ) -> Votes:
        """`tabs.vote` with this teacher's weights.

        Args:
            features, student_labels, lengths, mask: as for `tabs.vote`.
            options: its other keywords, such as `seed`. The teacher's settings give the defaults.

        Returns:
            `tabs.Votes`, without gradients.

        Example:
            >>> import torch, tabs
            >>> tabs.Teacher(16, 3).vote(torch.randn(4, 5, 16), n_samples=8, seed=1).token_frequency.shape
            torch.Size([4, 5])
        """
        options = {name: getattr(self.settings, name) for name in VOTE_SETTINGS} | options
        return vote(features, self.mu, self.rho, student_labels, lengths, mask, self.bias_mu, self.bias_rho, **options)

    def extra_repr(self) -> str:
        return f"hidden={self.mu.shape[1]}, classes={self.mu.shape[0]}"

    def _checked(self, features: Tensor) -> Tensor:
        features, hidden = check_tensor("features", features, floating=True), self.mu.shape[1]
        if features.dim() not in (2, 3) or features.shape[-1] != hidden:
            raise InputError(
                f"features must have shape [tokens, {hidden}] or [batch, length, {hidden}], got {list(features.shape)}"
            )
        if features.device != self.mu.device:
            raise InputError(f"features is on device {features.device}, but the teacher is on {self.mu.device}")
        return features.to(self.mu.dtype)

    def _counted_labels(self, labels: Tensor, mask: Tensor | None, features: Tensor) -> Tensor:
        """Checks the labels, and returns them with -100 wherever a token is left out."""
        per_token = features.shape[:-1], "[tokens]" if features.dim() == 2 else "[batch, length]", features.device
        labels = check_tensor("labels", labels, floating=False).long()
        check_fits("labels", labels, *per_token)
        if mask is not None:
            check_fits("mask", check_tensor("mask", mask, floating=False), *per_token)
            labels = labels.where(mask.bool(), IGNORED)
        if labels.is_cpu:  # on another device, this check would make the host wait
            wrong = labels[(labels != IGNORED) & ((labels < 0) | (labels >= len(self.mu)))]
            if len(wrong):
                raise InputError(f"labels must be from 0 to {len(self.mu) - 1}, or -100; got {int(wrong[0])}")
        return labels


def variational_loss(
    mu: Tensor,
    rho: Tensor,
    settings: TeacherSettings,
    features: Tensor,
    labels: Tensor,
    epsilon: Tensor,
    share: float,
    added: Tensor | None = None,
) -> Tensor:
    """`Teacher.loss` under the draws in `epsilon`. μ and ρ are `[classes, hidden + 1]`, the bias last.

    `features` is `[tokens, hidden]`. `added`, `[tokens, classes]`, is added to the logits.
    """
    draws, classes, _ = epsilon.shape
    sigma = functional.softplus(rho)
    weights = mu + sigma * epsilon
    log_posterior = -(sigma.log() + epsilon.square() / 2 + _LOG_SQRT_2PI).sum()
    stacked = weights.flatten(0, 1)
    logits = torch.addmm(stacked[:, -1:], stacked[:, :-1], features.T).view(draws, classes, len(features))
    logits = logits if added is None else logits + added.T
    misfit = functional.cross_entropy(logits, labels.expand(draws, -1), reduction="sum")
    return (share * (log_posterior - _log_prior(weights, settings).sum()) + misfit) / draws


def _log_prior(weights: Tensor, settings: TeacherSettings) -> Tensor:
    def part(weight: float, scale: float) -> Tensor:
        return math.log(weight / scale) - _LOG_SQRT_2PI - squares / (2 * scale**2)

    squares = weights.square()
    # Summing the densities themselves would underflow to log(0).
    return torch.logaddexp(
        part(settings.prior_pi, settings.prior_wide), part(1 - settings.prior_pi, settings.prior_narrow)
    )


def save_teacher(folder: Path, scorer_state: dict[str, Tensor]) -> None:
    """Only a trained teacher needs saving: a centred one follows from the model."""
    if "mu" in scorer_state:
        state_file.save(
            folder / _FILE, {"format_version": _VERSION, "mu": scorer_state["mu"], "rho": scorer_state["rho"]}
        )


def load_teacher(folder: Path) -> tuple[Tensor, Tensor] | None:
    if not (folder / _FILE).is_file():
        return None
    saved = state_file.load(folder / _FILE)
    storage.check_version(saved, _VERSION, str(folder / _FILE))
    return saved["mu"], saved["rho"]
