"""Votes on the features of the training pass itself, so that choosing costs no forward pass."""

import torch
from torch import Tensor

from tabs.selection.sampler import Choice, EpochSampler
from tabs.selection.scorer import DISAGREEING, SETTLED, UNSURE, Doubts, ModelOutputs, Scorer, verdicts_of
from tabs_kernels.tensors import sent_to

_VOTING, _REVISITING = 1, 2  # purposes of random streams
UNSEEN = -1


class CentredScorer(Scorer):
    reads_batches = True

    def __call__(self, outputs: ModelOutputs, step: int) -> Doubts:
        votes = self.centred_vote(outputs, self.setup.streams.seed_for(_VOTING, step))
        return Doubts(verdicts_of(votes), words=(votes.token_frequency < 1) | votes.token_disagrees)


class DoubtedSampler(EpochSampler):
    """The sentences that were doubted when last seen, and a rotating part of the others."""

    reads_ids = True
    REVISIT_EVERY = 10  # epochs
    ENOUGH_PASSES = 3.6  # over the corpus
    FEWEST_VISITS = 40_000  # a student needs its steps, however small the corpus is

    def enough_visits(self) -> float:
        return max(self.ENOUGH_PASSES * self.sentences, self.FEWEST_VISITS)

    def update(self, ids: Tensor, doubts: Doubts) -> None:
        if doubts.verdicts is not None:
            device = doubts.verdicts.device
            self._per_sentence("fresh_verdicts", device)[sent_to(ids, device)] = doubts.verdicts

    def doubt(self, ids: Tensor) -> None:
        fresh = self.state["fresh_verdicts"]
        fresh[sent_to(ids, fresh.device)] = UNSURE

    def share(self) -> None:
        self.state["fresh_verdicts"] = self.world.max(self.state["fresh_verdicts"])

    def choose(self, epoch: int, progress: float) -> Choice:
        if epoch == 0:
            return super().choose(epoch, progress)
        fresh = self.state["fresh_verdicts"].cpu()
        table = self.state["verdicts"] = torch.where(fresh == UNSEEN, self.state["verdicts"], fresh)
        self.state["fresh_verdicts"].fill_(UNSEEN)
        revisited = self._revisited(table == SETTLED, epoch)
        counts = (int(flags.sum()) for flags in (table == UNSURE, table == DISAGREEING, revisited))
        return Choice((table != SETTLED) | revisited, *counts)

    def _revisited(self, settled: Tensor, epoch: int) -> Tensor:
        return settled & (self._turns() % self.REVISIT_EVERY == epoch % self.REVISIT_EVERY)

    def _turns(self) -> Tensor:
        return torch.randperm(self.sentences, generator=self.streams.generator(_REVISITING))

    def _first_state(self) -> dict[str, Tensor]:
        return {
            "verdicts": torch.full((self.sentences,), UNSURE, dtype=torch.int8),
            "fresh_verdicts": torch.full((self.sentences,), UNSEEN, dtype=torch.int8),
        }
