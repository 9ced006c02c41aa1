"""The rivals that selection has to beat."""

import math

import torch
from torch import Tensor

from tabs.selection.policies.base import Batch, Choice, Context, Policy
from tabs_kernels.tensors import sent_to

_SAMPLING = 1  # purpose of the random stream


class Random(Policy):
    """A fresh random share of the sentences in every epoch."""

    default_keep = 0.5

    def choose(self, epoch: int, progress: float) -> Choice:
        order = torch.randperm(self.context.sentences, generator=self.context.generator(_SAMPLING, epoch))
        return Choice(order < math.ceil(self.keep * self.context.sentences))


class TopK(Policy):
    """The paper's mini-batch Top-k loss. Every sentence is still read, so it saves no time."""

    reads_batches = weighs_losses = True
    default_keep = 0.5

    def observe(self, batch: Batch, step: int) -> Tensor:
        losses = batch.losses()
        kept = math.ceil(self.keep * len(losses))
        return torch.zeros_like(losses).index_fill_(0, losses.topk(kept).indices, len(losses) / kept)


class InfoBatch(Policy):
    """Keeps a share of the sentences whose last loss is below the mean, and weights them up to make good the rest."""

    reads_batches = weighs_losses = True
    default_keep = 0.5
    ALL_DATA_FROM = 7 / 8

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.state = {
            "losses": torch.ones(context.sentences),
            "fresh_losses": torch.full((context.sentences,), -1.0),
            "thinned": torch.zeros(context.sentences, dtype=torch.bool),
        }

    def observe(self, batch: Batch, step: int) -> Tensor:
        device = batch.labels.device
        indices = sent_to(batch.indices, device)
        self._per_sentence("fresh_losses", device)[indices] = batch.losses().nan_to_num(1e4, 1e4)
        return torch.where(self._per_sentence("thinned", device)[indices], 1 / self.keep, 1.0)

    def share(self) -> None:
        self.state["fresh_losses"] = self.context.world.max(self.state["fresh_losses"])

    def choose(self, epoch: int, progress: float) -> Choice:
        fresh = self.state["fresh_losses"].cpu()
        losses = self.state["losses"] = torch.where(fresh >= 0, fresh, self.state["losses"])
        self.state["fresh_losses"].fill_(-1)
        thinned = self.state["thinned"] = (losses < losses.mean()) & (progress < self.ALL_DATA_FROM)
        lucky = torch.rand(len(losses), generator=self.context.generator(_SAMPLING, epoch)) < self.keep
        return Choice(~thinned | lucky)
