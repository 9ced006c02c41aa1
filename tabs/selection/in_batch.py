"""Selection inside a batch: from a scan's features, through the vote, to the tokens that get gradients."""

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
_MOST_WEIGHT = 4.0  # so that one sampled sentence cannot outweigh the doubted ones
_NEIGHBOURS = 2  # tokens on either side of a doubted one
_LONGEST_PAUSE = 64  # steps


def doubts(features: Tensor, labels: Tensor, classifier: nn.Linear, seed: int) -> NDArray[np.float64]:
    """For each token, the share of the draws that dissent, or 1 if the teacher misses its label.

    That is roughly the size of its gradient. `features` is `[batch, length, hidden]`.
    """
    voting = labels >= 0
    squared_norms = torch.linalg.vector_norm(features, dim=-1, dtype=torch.float32).square()
    mu, rho = centred_on(classifier, squared_norms.where(voting, 0).sum() / voting.sum().clamp(min=1), _LOGIT_NOISE)
    votes = vote(features, mu[:, :-1], rho[:, :-1], labels, None, voting, mu[:, -1], rho[:, -1], seed=seed)
    return torch.where(votes.token_disagrees, 1.0, 1 - votes.token_frequency).cpu().double().numpy()


class Lottery(NamedTuple):
    chances: NDArray[np.float64]  # [sentences], of being drawn
    lengths: NDArray[np.int64]  # [sentences]
    kept: NDArray[np.bool_]  # [tokens], which get gradients if their sentence is drawn

    @property
    def trained_share(self) -> float:
        return float(np.mean(self.chances.repeat(self.lengths) * self.kept))

    def draw(self) -> NDArray[np.float64]:
        """The weight of each token's gradient. One random number places all draws, so their count varies by one."""
        reached = np.floor(np.concatenate([[0], self.chances.cumsum()]) * (1 + 1e-12) + torch.rand(()).item())
        weights = (np.diff(reached) > 0) * np.minimum(1 / self.chances, _MOST_WEIGHT)
        return weights.repeat(self.lengths) * self.kept


def lottery(doubts: NDArray[np.float64], lengths: NDArray[np.int64], whole_sentences: bool) -> Lottery:
    """`doubts` is for packed tokens. Chances in proportion to the gradients add the least noise."""
    starts, sentences = lengths.cumsum() - lengths, np.arange(len(lengths)).repeat(lengths)
    sums = np.add.reduceat(doubts, starts)
    kept = (doubts > 0) | (sums[sentences] == 0) | whole_sentences
    for shift in range(1, _NEIGHBOURS + 1):
        together = sentences[shift:] == sentences[:-shift]
        kept[shift:] |= together & (doubts[:-shift] > 0)
        kept[:-shift] |= together & (doubts[shift:] > 0)
    kept[starts] = kept[starts + lengths - 1] = True  # the special tokens, to which much of the attention goes
    # The chances sum to at least 1, so that every parameter gets a gradient.
    return Lottery((sums / _FULL_DOUBT).clip(max(_LEAST_CHANCE, 1 / len(lengths)), 1), lengths, kept)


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
