"""A scorer judges the student's outputs for one batch. It does not decide what is trained on next."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from tabs.errors import InputError
from tabs.models.batch import IGNORED
from tabs.models.heads import Head
from tabs.selection.distributed import Streams, World
from tabs.selection.settings import TeacherSettings
from tabs.selection.timing import Stopwatch
from tabs_kernels.vote import Votes, vote

# A sentence's verdict, in one byte.
UNSEEN, SETTLED, UNSURE, DISAGREEING = -1, 0, 1, 2
_ROW_UNITS = 16  # rows whose width is a multiple of this are read with wide loads


class ModelOutputs(NamedTuple):
    """The student's outputs for some sentences, and their labels. Nothing here has a gradient."""

    features: Tensor  # [sentences, words, hidden]
    scores: Tensor  # [sentences, words, classes]
    labels: Tensor  # [sentences, words], -100 where no word votes

    @property
    def mask(self) -> Tensor:
        return self.labels != IGNORED

    @property
    def errors(self) -> Tensor:
        """`[sentences]`: the norm of the gradient that cross-entropy has at the scores."""
        chances, labels = self.scores.float().softmax(dim=-1), self.labels.clamp(min=0)[..., None]
        missed = chances.scatter(-1, labels, chances.gather(-1, labels) - 1)
        return torch.linalg.vector_norm(missed.where(self.mask[..., None], 0), dim=(1, 2))


class Doubts(NamedTuple):
    """What a scorer says of a batch. It fills in only the fields that its policy's sampler reads."""

    verdicts: Tensor | None = None  # [sentences]
    words: Tensor | None = None  # [sentences, words], true where the teacher was unsure or wrong
    losses: Tensor | None = None  # [sentences]
    # A Selector adds these, since a user's loop may have further losses. The columns are the norm of the gradient at
    # the encoder's output, `ModelOutputs.errors`, and the number of words in the batch.
    pulls: Tensor | None = None  # [sentences, 3]


class ScorerSetup(NamedTuple):
    """What every scorer is built from."""

    classifier: nn.Linear | None
    decoder: Head | None  # a head that scores whole sequences of tags, such as a CRF
    teacher: TeacherSettings
    sentences: int  # in the corpus
    streams: Streams
    world: World


class Scorer:
    """Doubts nothing, and is the base of the others. What a scorer has learnt lives in `state`, and is saved."""

    reads_batches: ClassVar[bool] = False

    def __init__(self, setup: ScorerSetup, vote_time: Stopwatch) -> None:
        self.setup, self._vote_time = setup, vote_time
        self.state: dict[str, Tensor] = {}

    def __call__(self, outputs: ModelOutputs, step: int) -> Doubts:
        """Scores a training batch."""
        return Doubts()

    def scanned(self, outputs: ModelOutputs, epoch: int) -> Doubts:
        """Scores a batch of the scan before an epoch, for a sampler that asks for one."""
        raise NotImplementedError

    def load(self, state: dict[str, Tensor]) -> None:
        self.state = {name: value.clone() for name, value in state.items()}

    @property
    def _classifier(self) -> nn.Linear:
        if self.setup.classifier is None:
            raise InputError('select="auto" centres the teacher on the model\'s last layer: pass head= to Selector')
        return self.setup.classifier

    def _neighbours_say(self, outputs: ModelOutputs) -> Tensor | None:
        """What a structured head adds to each score, given the other words.

        The teacher's logits get this too. Without it, the teacher would always doubt the tags that the head corrects.
        """
        if self.setup.decoder is None:
            return None
        scores, mask = outputs.scores, outputs.mask
        added = self.setup.decoder.marginals(scores, mask).clamp(min=1e-12).log() - scores.float()
        return (added - added.mean(dim=-1, keepdim=True)).where(mask[..., None], 0)

    def _vote(self, outputs: ModelOutputs, mu: Tensor, rho: Tensor, against: Tensor, seed: int) -> Votes:
        """`mu` and `rho` are `[classes, hidden + 1]`."""
        bias_mu: Tensor | None
        bias_rho: Tensor | None
        settings, mask, features = self.setup.teacher, outputs.mask, outputs.features
        if (added := self._neighbours_say(outputs)) is None:
            mu, rho, bias_mu, bias_rho = mu[:, :-1], rho[:, :-1], mu[:, -1], rho[:, -1]
        else:
            (features, mu, rho), bias_mu, bias_rho = _as_further_features(added, features, mu, rho), None, None
        with self._vote_time.running(features.device):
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


def verdicts_of(votes: Votes) -> Tensor:
    return (votes.selected | votes.disagrees).to(torch.int8) + votes.disagrees


def _as_further_features(added: Tensor, features: Tensor, mu: Tensor, rho: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns features, μ and ρ under which the vote adds `added` to its logits.

    The new columns are `added`, with fixed weights of 1; the features; a 1 for the bias; and padding with no weight.
    """
    classes, width = mu.shape
    padding = -(classes + width) % _ROW_UNITS
    ones = added.new_ones(()).expand(*added.shape[:-1], 1 + padding)
    identity, zeros = torch.eye(classes, dtype=mu.dtype, device=mu.device), mu.new_zeros(classes, padding)
    return (
        torch.cat([added, features.float(), ones], dim=-1),
        torch.column_stack([identity, mu, zeros]),
        torch.column_stack([identity - torch.inf, rho, zeros - torch.inf]),
    )
