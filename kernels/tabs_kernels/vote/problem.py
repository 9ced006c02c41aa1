"""What a back end takes and what it gives back."""

import functools
import math
from statistics import NormalDist
from typing import Any, NamedTuple

import torch
from torch import Tensor

NO_LABEL = -100
MAX_CLASSES = 512
MAX_SAMPLES = 256
SCREEN_ERROR = 2.5e-7  # the most that the screen adds to a token's chance of a wrong vote
UNIT_ROUNDING = 2.0**-24  # the most that one float32 operation is off, as a share of its result
LARGEST_EPSILON = 5.8  # Box-Muller on 24 bits gives no more

Settings = tuple[int, float, bool, bool]  # a Problem's n_samples, threshold, sample_logits and screen


class Votes(NamedTuple):
    """What `tabs.vote` returns: a named tuple of tensors.

    A masked token has label -100, frequency 1 and no disagreement.

    Args:
        labels: per token, int64. The teacher's tag at w = μ; ties go to the lowest class.
        token_frequency: per token, float32. The share of draws that gave the commonest tag.
        token_disagrees: per token, bool. The student's tag differs, or a logit is not finite; the label is then 0.
        frequency: per sentence, float32. The share of draws that gave the commonest tag sequence.
        disagrees: per sentence, bool. Some token disagrees.
        selected: per sentence, bool. It disagrees, or its frequency is below the threshold.

    Example:
        >>> import torch, tabs
        >>> votes = tabs.vote(9 * torch.eye(2)[None], torch.eye(2), torch.full((2, 2), -3.0), torch.tensor([[0, 0]]))
        >>> votes.token_disagrees.tolist(), votes.frequency.tolist(), votes.selected.tolist()
        ([[False, True]], [1.0], [True])
    """

    labels: Tensor
    token_frequency: Tensor
    token_disagrees: Tensor
    frequency: Tensor
    disagrees: Tensor
    selected: Tensor


class Shapes(NamedTuple):
    """Of the results."""

    tokens: tuple[int, ...]
    sentences: int
    device: torch.device

    def empty_votes(self) -> Votes:
        tokens, sentences, device = self
        return Votes(  # torch parses loose sizes twice as fast as a tuple
            torch.empty(*tokens, dtype=torch.int64, device=device),
            torch.empty(*tokens, dtype=torch.float32, device=device),
            torch.empty(*tokens, dtype=torch.bool, device=device),
            torch.empty(sentences, dtype=torch.float32, device=device),
            torch.empty(sentences, dtype=torch.bool, device=device),
            torch.empty(sentences, dtype=torch.bool, device=device),
        )


class Problem(NamedTuple):
    """Checked arguments. All tensors are on one device, and all but `features` are contiguous."""

    features: Tensor  # [tokens, hidden] with lengths or offsets, or [batch, length, hidden]
    mu: Tensor  # float32
    rho: Tensor
    student_labels: Tensor | None  # int64
    lengths: Tensor | None  # int64
    offsets: Tensor | None  # int64
    mask: Tensor | None  # bool
    bias_mu: Tensor | None
    bias_rho: Tensor | None
    n_samples: int
    threshold: float
    seed: int  # as an int64
    sample_logits: bool
    screen: bool

    @property
    def classes(self) -> int:
        return self.mu.shape[0]

    @property
    def hidden(self) -> int:
        return self.mu.shape[1]

    @property
    def sentences(self) -> int:
        if self.offsets is not None:
            return self.offsets.shape[0] - 1
        return (self.features if self.lengths is None else self.lengths).shape[0]

    @property
    def tensors(self) -> tuple[Any, ...]:
        return self[:9]

    @property
    def settings(self) -> Settings:
        return self.n_samples, self.threshold, self.sample_logits, self.screen

    @property
    def shapes(self) -> Shapes:
        return Shapes(tuple(self.features.shape)[:-1], self.sentences, self.features.device)

    @property
    def sure_count(self) -> int:
        """The fewest agreeing draws that reach the threshold. Counts compare exactly; float32 shares would not."""
        count = max(0, math.ceil(self.threshold * self.n_samples) - 1)
        return count if count / self.n_samples >= self.threshold else count + 1

    @property
    def screen_width(self) -> float:
        """The lead, in standard deviations, that all draws are taken to respect: n·(classes − 1)·Φ(−z) = error."""
        if not self.screen:
            return math.inf
        return _width_for(self.n_samples * (self.classes - 1))

    def voting_lengths(self) -> Tensor:
        """How many tokens vote in each sentence."""
        if self.lengths is not None:
            return self.lengths
        if self.offsets is not None:
            return self.offsets.diff()
        if self.mask is not None:
            return self.mask.sum(dim=1)
        return torch.full((self.sentences,), self.features.shape[1], device=self.features.device)

    def voting(self, per_token: Tensor) -> Tensor:
        """The voting tokens' entries, in order, along one axis."""
        if self.mask is not None:
            return per_token[self.mask]
        return per_token.flatten(0, self.features.dim() - 2)

    def spread(self, per_voting_token: Tensor, fill: float) -> Tensor:
        """The inverse of `voting`."""
        if self.mask is None:
            return per_voting_token.reshape(self.features.shape[:-1])
        return per_voting_token.new_full(self.mask.shape, fill).masked_scatter_(self.mask, per_voting_token)

    def teacher(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """μ and σ as `[classes, hidden + 1]`, the bias last."""
        zeros = self.mu.new_zeros(self.classes)
        mu = torch.column_stack([self.mu, zeros if self.bias_mu is None else self.bias_mu])
        rho = torch.column_stack([self.rho, zeros - math.inf if self.bias_rho is None else self.bias_rho])
        return mu.to(dtype), torch.nn.functional.softplus(rho.to(dtype))

    def empty_votes(self) -> Votes:
        return self.shapes.empty_votes()

    def to(self, device: torch.device | str) -> "Problem":
        return Problem._make(field.to(device) if isinstance(field, Tensor) else field for field in self)


@functools.cache
def _width_for(comparisons: int) -> float:
    return -NormalDist().inv_cdf(SCREEN_ERROR / comparisons)


def problem_of(tensors: tuple[Any, ...], settings: Settings, seed: int) -> Problem:
    return Problem._make((*tensors, *settings[:2], seed, *settings[2:]))
