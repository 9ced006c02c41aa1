"""Policies without a teacher, to compare it with."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from tabs.selection.sampler import Choice, EpochSampler
from tabs.selection.scorer import Doubts, ModelOutputs, Scorer
from tabs_kernels.tensors import sent_to

_SAMPLING = 1  # purpose of the random stream
_HIGH_LOSS = 2.0**13  # keeps a sentence in. A power of two, so that the mean of many cannot round up above it
_OVERFLOWED_LOSS = 1e4  # stands for NaN or infinity, which would spoil the mean


class LossScorer(Scorer):
    """Each sentence's cross-entropy per word."""

    reads_batches = True

    def __call__(self, outputs: ModelOutputs, step: int) -> Doubts:
        summed = functional.cross_entropy(outputs.scores.float().mT, outputs.labels, reduction="none").sum(dim=1)
        return Doubts(losses=summed / outputs.mask.sum(dim=1).clamp(min=1))


class RandomShareSampler(EpochSampler):
    """A fresh random share of the sentences in every epoch."""

    default_keep = 0.5

    def choose(self, epoch: int, progress: float) -> Choice:
        order = torch.randperm(self.sentences, generator=self.streams.generator(_SAMPLING, epoch))
        return Choice(order < math.ceil(self.keep * self.sentences))


class TopKSampler(EpochSampler):
    """The paper's mini-batch Top-k loss. Every sentence is still read, so it saves no time."""

    weighs_losses = True
    default_keep = 0.5

    def weights(self, ids: Tensor, doubts: Doubts) -> Tensor:
        assert doubts.losses is not None
        kept = math.ceil(self.keep * len(ids))
        return torch.zeros_like(doubts.losses).index_fill_(0, doubts.losses.topk(kept).indices, len(ids) / kept)


class InfoBatchSampler(EpochSampler):
    """Keeps a share of the sentences whose last loss is below the mean, and weighs them more to stand for the rest."""

    reads_ids = weighs_losses = True
    default_keep = 0.5
    ALL_DATA_FROM = 7 / 8  # as in InfoBatch's paper, the last eighth of a run trains on everything

    def update(self, ids: Tensor, doubts: Doubts) -> None:
        assert doubts.losses is not None
        fresh = self._per_sentence("fresh_losses", doubts.losses.device)
        fresh[sent_to(ids, fresh.device)] = doubts.losses.nan_to_num(_OVERFLOWED_LOSS, _OVERFLOWED_LOSS)

    def weights(self, ids: Tensor, doubts: Doubts) -> Tensor:
        assert doubts.losses is not None
        device = doubts.losses.device
        return torch.where(self._per_sentence("thinned", device)[sent_to(ids, device)], 1 / self.keep, 1.0)

    def doubt(self, ids: Tensor) -> None:
        fresh = self.state["fresh_losses"]
        fresh[sent_to(ids, fresh.device)] = _HIGH_LOSS

    def share(self) -> None:
        self.state["fresh_losses"] = self.world.max(self.state["fresh_losses"])

    def choose(self, epoch: int, progress: float) -> Choice:
        fresh = self.state["fresh_losses"].cpu()
        losses = self.state["losses"] = torch.where(fresh >= 0, fresh, self.state["losses"])
        self.state["fresh_losses"].fill_(-1)
        thinned = self.state["thinned"] = (losses < losses.mean()) & (progress < self.ALL_DATA_FROM)
        lucky = torch.rand(len(losses), generator=self.streams.generator(_SAMPLING, epoch)) < self.keep
        return Choice(~thinned | lucky)

    def _first_state(self) -> dict[str, Tensor]:
        return {
            "losses": torch.ones(self.sentences),
            "fresh_losses": torch.full((self.sentences,), -1.0),
            "thinned": torch.zeros(self.sentences, dtype=torch.bool),
        }
