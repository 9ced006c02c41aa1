"""The default: votes on the features of the training pass itself, so that choosing costs no forward pass."""

import torch
from torch import Tensor

from tabs.errors import InputError
from tabs.selection.policies.base import DISAGREEING, SETTLED, UNSURE, Batch, Choice, Context, Policy, verdicts
from tabs.selection.teacher import centred_on
from tabs_kernels.tensors import sent_to

_VOTING, _REVISITING = 1, 2  # purposes of random streams
_UNSEEN = -1


class Auto(Policy):
    """The teacher is the student's own head plus noise, and it is held to the gold labels."""

    reads_batches = True
    REVISIT_EVERY = 10  # epochs
    ENOUGH_PASSES = 3.6  # over the corpus
    FEWEST_VISITS = 40_000  # a student needs its steps, however small the corpus is

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.state = {
            "verdicts": torch.full((context.sentences,), UNSURE, dtype=torch.int8),
            "fresh_verdicts": torch.full((context.sentences,), _UNSEEN, dtype=torch.int8),
        }

    def enough_visits(self) -> float:
        return max(self.ENOUGH_PASSES * self.context.sentences, self.FEWEST_VISITS)

    def observe(self, batch: Batch, step: int) -> Tensor | None:
        head, mask = self.context.head, batch.mask
        if head is None:
            raise InputError('select="auto" centres the teacher on the model\'s last layer: pass head= to Selector')
        squared_norms = torch.linalg.vector_norm(batch.features, dim=-1, dtype=torch.float32).square()
        mu, rho = centred_on(head, squared_norms.where(mask, 0).sum() / mask.sum().clamp(min=1))
        votes = self._vote(batch, mu, rho, batch.labels, self.context.seed_for(_VOTING, step))
        self.doubted = (votes.token_frequency < 1) | votes.token_disagrees
        fresh = self._per_sentence("fresh_verdicts", mask.device)
        fresh[sent_to(batch.indices, mask.device)] = verdicts(votes.selected, votes.disagrees)
        return None

    def share(self) -> None:
        self.state["fresh_verdicts"] = self.context.world.max(self.state["fresh_verdicts"])

    def choose(self, epoch: int, progress: float) -> Choice:
        if epoch == 0:
            return super().choose(epoch, progress)
        fresh = self.state["fresh_verdicts"].cpu()
        table = self.state["verdicts"] = torch.where(fresh == _UNSEEN, self.state["verdicts"], fresh)
        self.state["fresh_verdicts"].fill_(_UNSEEN)
        turns = torch.randperm(len(table), generator=self.context.generator(_REVISITING))
        revisited = (table == SETTLED) & (turns % self.REVISIT_EVERY == epoch % self.REVISIT_EVERY)
        counts = (int(flags.sum()) for flags in (table == UNSURE, table == DISAGREEING, revisited))
        return Choice((table != SETTLED) | revisited, *counts)
