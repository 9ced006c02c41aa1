"""Selection inside a batch: from a scan's features, through the vote, to the sentences that get gradients."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tabs.selection.teacher import centred_on
from tabs_kernels.vote import vote

_LOGIT_NOISE = 1.0
_FULL_DOUBT = 0.25  # a sentence with at least this much is always trained on
_LEAST_CHANCE = 0.05  # of a sentence in which nothing is doubted
_LONGEST_PAUSE = 64  # steps


def chances(features: Tensor, labels: Tensor, classifier: nn.Linear, seed: int) -> NDArray[np.float64]:
    """Each sentence's chance of being trained on. `features` is `[batch, length, hidden]`.

    A token's doubt is the share of the draws that dissent, or 1 if the teacher misses its label. That is roughly the
    size of its gradient, and chances in proportion to the gradients add the least noise.
    """
    voting = labels >= 0
    squared_norms = torch.linalg.vector_norm(features, dim=-1, dtype=torch.float32).square()
    mu, rho = centred_on(classifier, squared_norms.where(voting, 0).sum() / voting.sum().clamp(min=1), _LOGIT_NOISE)
    votes = vote(features, mu[:, :-1], rho[:, :-1], labels, None, voting, mu[:, -1], rho[:, -1], seed=seed)
    doubts = torch.where(votes.token_disagrees, 1.0, 1 - votes.token_frequency).sum(dim=1)
    # The chances sum to at least 1, so that every parameter gets a gradient.
    return (doubts.cpu().double().numpy() / _FULL_DOUBT).clip(max(_LEAST_CHANCE, 1 / len(labels)), 1)


def sample(chances: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each sentence's weight: 1 / chance if it is drawn, else 0, so that the gradient keeps its mean.

    One random number places all the draws, which makes their count vary by at most one.
    """
    reached = np.floor(np.concatenate([[0], chances.cumsum()]) * (1 + 1e-12) + torch.rand(()).item())
    return (np.diff(reached) > 0) / chances


class Costs(NamedTuple):
    """Of a token, in forward passes."""

    scan: float
    training: float

    def pays(self, trained_share: float) -> bool:
        return self.scan + trained_share * self.training < self.training


@dataclass
class Backoff:
    """After a scan that did not pay, some steps go without one: twice as many each time."""

    pause: int = 0
    steps_left: int = 0

    def take_turn(self) -> bool:
        """Whether this step scans."""
        self.steps_left -= 1
        return self.steps_left < 0

    def record(self, has_paid: bool) -> None:
        self.pause = self.steps_left = 0 if has_paid else min(max(1, 2 * self.pause), _LONGEST_PAUSE)
