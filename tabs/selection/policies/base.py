"""What a policy is given, and what it answers."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tabs.models.heads import Head
from tabs.models.student import IGNORED
from tabs.selection.settings import TeacherSettings
from tabs.selection.stopwatch import Stopwatch
from tabs.selection.world import World
from tabs_kernels.vote import Votes, vote

# A sentence's verdict, in one byte.
SETTLED, UNSURE, DISAGREEING = 0, 1, 2
_ROW_UNITS = 16  # rows whose width is a multiple of this are read with wide loads


class Batch(NamedTuple):
    """What the student made of some sentences. Nothing here has a gradient."""

    indices: Tensor  # [batch], into the data set, on the host
    labels: Tensor  # [batch, length], -100 where no token votes
    features: Tensor  # [batch, length, hidden]
    logits: Tensor  # [batch, length, classes]

    @property
    def mask(self) -> Tensor:
        return self.labels != IGNORED

    def losses(self) -> Tensor:
        """Each sentence's cross-entropy per token."""
        summed = nn.functional.cross_entropy(self.logits.float().mT, self.labels, reduction="none").sum(dim=1)
        return summed / self.mask.sum(dim=1).clamp(min=1)


class Choice(NamedTuple):
    chosen: Tensor  # [sentences], bool
    unsure: int = 0
    disagreeing: int = 0
    revisited: int = 0


@dataclass(frozen=True)
class Context:
    sentences: int
    seed: int
    keep: float | None
    settings: TeacherSettings
    head: nn.Linear | None
    decoder: Head | None
    scan: Callable[[], Iterator[Batch]]  # this process's part of a pass over every sentence
    vote_time: Stopwatch
    world: World

    def seed_for(self, *purpose: int) -> int:
        return int(np.random.SeedSequence([self.seed, *purpose]).generate_state(1, np.uint64)[0] >> np.uint64(1))

    def generator(self, *purpose: int) -> torch.Generator:
        """A stream of our own, the same in every process: the user's stays untouched."""
        return torch.Generator().manual_seed(self.seed_for(*purpose))


class Policy:
    """`select="none"`, and the base of the others. What a policy remembers lives in `state`, and is saved."""

    reads_batches: ClassVar[bool] = False
    weighs_losses: ClassVar[bool] = False
    default_keep: ClassVar[float | None] = None  # None: `keep` does not apply

    def __init__(self, context: Context) -> None:
        self.context = context
        self.keep = context.keep or self.default_keep or 1.0
        self.state: dict[str, Tensor] = {}
        self.doubted: Tensor | None = None  # the last batch's tokens, where a policy votes on them

    def enough_visits(self) -> float:
        """After training on so many sentences in all, a run with no limit of its own ends."""
        return math.inf

    def choose(self, epoch: int, progress: float) -> Choice:
        """The sentences of an epoch, counted from 0. Every process must give the same answer."""
        return Choice(torch.ones(self.context.sentences, dtype=torch.bool))

    def observe(self, batch: Batch, step: int) -> Tensor | None:
        """Learns from a training batch. May return a weight for each sentence's loss."""
        return None

    def share(self) -> None:
        """Pools what the processes have seen. Called by all of them, before `choose` and before saving."""

    def load(self, state: dict[str, Tensor]) -> None:
        self.state = {name: value.clone() for name, value in state.items()}

    def _student_tags(self, batch: Batch) -> Tensor:
        decoder = self.context.decoder
        return batch.logits.argmax(dim=-1) if decoder is None else decoder.decode(batch.logits, batch.mask)

    def _neighbours_say(self, batch: Batch) -> Tensor | None:
        """What a structured head adds to each logit, given the other tokens.

        The teacher is told this too. Alone it could never learn what the head corrects, and would object for ever.
        """
        if self.context.decoder is None:
            return None
        added = self.context.decoder.marginals(batch.logits, batch.mask).clamp(min=1e-12).log() - batch.logits.float()
        return (added - added.mean(dim=-1, keepdim=True)).where(batch.mask[..., None], 0)

    def _vote(self, batch: Batch, mu: Tensor, rho: Tensor, against: Tensor, seed: int) -> Votes:
        """`mu` and `rho` are `[classes, hidden + 1]`."""
        bias_mu: Tensor | None
        bias_rho: Tensor | None
        settings, mask, features = self.context.settings, batch.mask, batch.features
        if (added := self._neighbours_say(batch)) is None:
            mu, rho, bias_mu, bias_rho = mu[:, :-1], rho[:, :-1], mu[:, -1], rho[:, -1]
        else:
            (features, mu, rho), bias_mu, bias_rho = _as_further_features(added, features, mu, rho), None, None
        with self.context.vote_time.running(features.device):
            return vote(
                features,
                mu,
                rho,
                against,
                mask=mask,
                bias_mu=bias_mu,
                bias_rho=bias_rho,
                n_samples=settings.n_samples,
                threshold=settings.threshold,
                seed=seed,
                sampling=settings.sampling,
                backend=settings.backend,
            )

    def _per_sentence(self, name: str, device: torch.device) -> Tensor:
        """A table of the state, moved to where the batches are, so that filling it makes the host wait for nothing."""
        self.state[name] = self.state[name].to(device)
        return self.state[name]


def _as_further_features(added: Tensor, features: Tensor, mu: Tensor, rho: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """What is added to the logits, with known weights; the features; a 1 for the bias; and padding with no weight."""
    classes, width = mu.shape
    padding = -(classes + width) % _ROW_UNITS
    ones = added.new_ones(()).expand(*added.shape[:-1], 1 + padding)
    identity, zeros = torch.eye(classes, dtype=mu.dtype, device=mu.device), mu.new_zeros(classes, padding)
    return (
        torch.cat([added, features.float(), ones], dim=-1),
        torch.column_stack([identity, mu, zeros]),
        torch.column_stack([identity - torch.inf, rho, zeros - torch.inf]),
    )


def verdicts(selected: Tensor, disagrees: Tensor) -> Tensor:
    return (selected | disagrees).to(torch.int8) + disagrees
