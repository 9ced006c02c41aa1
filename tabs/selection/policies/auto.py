"""`auto`: one vote a step, on the features that the step has just computed. Settled sentences take turns to sit out."""

import math

import torch
from torch import Tensor

from tabs.selection.sampler import Choice, EpochSampler
from tabs.selection.scorer import DISAGREEING, SETTLED, UNSEEN, UNSURE, Doubts, ModelOutputs, Scorer, verdicts_of
from tabs.selection.teacher import centred_on
from tabs_kernels.tensors import sent_to

# The rule's settings. The teacher's noise is the standard deviation that its draws give a typical token's logits.
# It starts wide, since a student learns from sentences that it already gets right until it has made some steps.
FIRST_NOISE, LAST_NOISE = 2.0, 0.45
NOISE_HALF_LIFE = 50  # steps, in which it comes half of the way down
# Settled sentences that come back for each doubted one, and stand for the others. On doubted ones alone, a student
# learns their oddities and loses precision. This also keeps every sentence in for as long as most are doubted.
RETURNS_PER_DOUBT = 0.75
FEWEST_RETURNS = 0.01  # of the corpus: without any, what the student forgets would never show
# Another loss still learns from a settled sentence if its gradient is over this share of the doubted sentences', and
# that share is over so many times the one which its errors under the teacher's head would give it.
OTHER_PULL, BEYOND_ITS_ERRORS = 0.25, 2.0

_LONGEST_REST = 2**14  # epochs: more than any sentence waits, since some come back in each
_VOTING, _RETURNING = 1, 2  # purposes of random streams


class CentredScorer(Scorer):
    """The teacher is the student's own classifier plus noise, and its tags are compared with the gold labels."""

    reads_batches = True

    def __call__(self, outputs: ModelOutputs, step: int) -> Doubts:
        mask = outputs.mask
        squared_norms = torch.linalg.vector_norm(outputs.features, dim=-1, dtype=torch.float32).square()
        mean = squared_norms.where(mask, 0).sum() / mask.sum().clamp(min=1)
        noise = LAST_NOISE + (FIRST_NOISE - LAST_NOISE) * 0.5 ** (step / NOISE_HALF_LIFE)
        mu, rho = centred_on(self._classifier, mean, noise)
        votes = self._vote(outputs, mu, rho, outputs.labels, self.setup.streams.seed_for(_VOTING, step))
        verdicts = verdicts_of(votes).where(mask.any(dim=1), UNSEEN)  # without labels, there is no verdict
        return Doubts(verdicts, words=(votes.token_frequency < 1) | votes.token_disagrees)


class RestingSampler(EpochSampler):
    """An epoch has the doubted sentences, and nearly as many settled ones: those that have rested longest."""

    reads_ids = reads_pulls = True

    def note_copies(self, first_copies: Tensor) -> None:
        self.state["first_copies"] = first_copies.int()

    def update(self, ids: Tensor, doubts: Doubts) -> None:
        assert doubts.verdicts is not None
        verdicts = doubts.verdicts if doubts.pulls is None else self._unless_pulled(doubts.verdicts, doubts.pulls)
        verdicts = verdicts.where(verdicts != UNSEEN, UNSURE)  # nothing shows that an unlabelled one is learnt
        fresh = self._per_sentence("fresh_verdicts", verdicts.device)
        fresh.scatter_reduce_(0, sent_to(ids, fresh.device), verdicts, "amax")  # of two verdicts, the doubt counts

    def weights(self, ids: Tensor, doubts: Doubts) -> Tensor:
        """The settled sentences count for those that sit out too, so an epoch's mean loss is the whole corpus's."""
        return self._per_sentence("weights", ids.device)[self._per_sentence("settled", ids.device)[ids].long()]

    def doubt(self, ids: Tensor) -> None:
        self.update(ids, Doubts(self.state["fresh_verdicts"].new_full(ids.shape, UNSURE)))

    def rate_factor(self, chosen: int) -> float:
        """Late epochs are short, so a schedule by epochs would leave the student too few steps at a low rate."""
        return chosen / self.sentences

    def share(self) -> None:
        self.state["fresh_verdicts"] = self.world.max(self.state["fresh_verdicts"])
        self.state["first_copies"] = -self.world.max(-self.state["first_copies"])
        pulls = self.state["doubted_pull"].cpu()
        self.state["doubted_pull"] = self.world.sum(
            pulls.where(torch.arange(len(pulls))[:, None] == self.world.rank, 0)
        )

    def choose(self, epoch: int, progress: float) -> Choice:
        """A sentence that got no verdict stays in."""
        if epoch == 0:
            return super().choose(epoch, progress)
        fresh = self._shared_by_copies(self.state["fresh_verdicts"].cpu())
        self.state["fresh_verdicts"].fill_(UNSEEN)
        settled = torch.where(fresh == UNSEEN, self.state["settled"].cpu(), fresh == SETTLED)
        missed = self.chosen & settled & (fresh == UNSEEN)
        rested = ((self.state["rested"] + 1) * ~self.chosen).masked_fill(missed, _LONGEST_REST)
        doubted = int((~settled).sum())
        wanted = math.ceil(max(RETURNS_PER_DOUBT * doubted, FEWEST_RETURNS * self.sentences, int(missed.sum())))
        returning = self._longest_rested(settled, rested, epoch)[:wanted]
        share, stood_for = (doubted + len(returning)) / self.sentences, int(settled.sum()) / max(1, len(returning))
        self.state |= {"settled": settled, "rested": rested, "weights": torch.tensor([share, share * stood_for])}
        counts = int((fresh == UNSURE).sum()), int((fresh == DISAGREEING).sum()), len(returning)
        return Choice((~settled).index_fill(0, returning, True), *counts)

    def _unless_pulled(self, verdicts: Tensor, pulls: Tensor) -> Tensor:
        """Doubts the settled sentences that another loss pulls on. A batch with no doubt goes by the last with one."""
        is_doubted, last = verdicts > SETTLED, self._per_sentence("doubted_pull", pulls.device)[self.world.rank]
        mean = pulls.where(is_doubted[:, None], 0).sum(dim=0) / is_doubted.sum()
        last.copy_(mean.where((mean.isfinite() & (mean > 0)).all(), last))
        share, own_share, words = (pulls / last).unbind(dim=1)
        own_share = own_share / words.clamp(max=1)  # a loss that is a mean pulls harder in a smaller batch
        is_pulled = (share > OTHER_PULL) & (share > BEYOND_ITS_ERRORS * own_share)
        return verdicts.where((verdicts != SETTLED) | ~is_pulled, UNSURE)

    def _longest_rested(self, settled: Tensor, rested: Tensor, epoch: int) -> Tensor:
        """The settled sentences in that order, with ties broken at random."""
        shuffled = torch.randperm(self.sentences, generator=self.streams.generator(_RETURNING, epoch))
        ids = shuffled[settled[shuffled]]
        return ids[rested[ids].argsort(descending=True, stable=True)]

    def _first_state(self) -> dict[str, Tensor]:
        return {
            "fresh_verdicts": torch.full((self.sentences,), UNSEEN, dtype=torch.int8),  # of the epoch under way
            "settled": torch.zeros(self.sentences, dtype=torch.bool),  # when the epoch under way was chosen
            "rested": torch.zeros(self.sentences, dtype=torch.int16),  # epochs in a row that it had sat out by then
            "weights": torch.ones(2),  # of a doubted sentence's loss, and of a settled one's
            "doubted_pull": torch.full((self.world.size, 3), torch.inf),  # the mean in each process's last batch
            "first_copies": torch.arange(self.sentences, dtype=torch.int32),
        }

    def _shared_by_copies(self, verdicts: Tensor) -> Tensor:
        firsts = self.state["first_copies"].long()
        return verdicts.scatter_reduce(0, firsts, verdicts, "amax")[firsts]
