"""`auto`'s rule: scan a batch, vote, and compute gradients mostly for the tokens that the teacher doubts.

`tabs train` and `tabs.speed_up` both call it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tabs.models import matmul
from tabs.models.packed.inspection import survey
from tabs.models.packed.scan_cache import ScanCache
from tabs.models.packed.tokens import PackedCall
from tabs.models.packed.views import view_of
from tabs.selection.costs import costs_of
from tabs.selection.progress import Progress
from tabs.selection.scorer import ModelOutputs, Scorer
from tabs_kernels.tensors import sent_to

_LOGIT_NOISE = 1.0
_FULL_DOUBT = 0.25  # a sentence with at least this much is always trained on
_LEAST_CHANCE = 0.05  # of a sentence in which nothing is doubted
_MOST_WEIGHT = 4.0  # so that one sampled sentence cannot outweigh the doubted ones
_NEIGHBOURS = 2  # tokens on either side of a doubted one
_LONGEST_PAUSE = 64  # steps
_ALL_DATA_FROM = 7 / 8  # of a run, if its loop knows when it ends
_SHORT_RUN = 2  # epochs
_SMALLEST_CORPUS = 1_000  # sentences
LARGE_CORPUS = 5_000  # sentences. A smaller one needs dropout, which the scan's products lack


class Labelled(NamedTuple):
    """For each row of a call's features, `[batch, length]`."""

    labels: Tensor
    tokens: Tensor  # its place among the packed tokens


class Chosen(NamedTuple):
    call: PackedCall
    context: ScanCache
    scanned: Tensor  # [tokens, hidden]
    weights: NDArray[np.float64]  # [tokens], of their gradients

    def states(self) -> Tensor:
        """The scan's, with a backward pass for the chosen tokens."""
        tokens, rows = self.context.subset(self.weights > 0)
        encoder = view_of(self.call.encoder, evaluating=True) if self.context.has_products else self.call.encoder
        fresh = self.call.encode(encoder, tokens)
        scale = sent_to(torch.from_numpy(self.weights[self.weights > 0, None]).to(fresh.dtype), fresh.device)
        fresh = torch.addcmul(fresh.detach(), fresh - fresh.detach(), scale)  # the same values, with scaled gradients
        return self.scanned.to(fresh.dtype).index_copy(0, rows, fresh)


@dataclass
class InBatchSelection:
    """After a scan that did not pay, some steps go without one: twice as many each time."""

    pause: int = 0
    steps_to_skip: int = 0
    selecting_steps: int = 0
    scanned_tokens: int = 0

    def choose(
        self,
        call: PackedCall,
        labelled: Callable[[], Labelled],
        scorer: Scorer,
        seed: int,
        corpus_size: int,
        whole_sentences: bool = False,
    ) -> Chosen | None:
        """None if the whole batch is to be trained on. `labelled` is called only after a scan."""
        if self.steps_to_skip:
            self.steps_to_skip -= 1
            return None
        in_int8 = matmul.int8_is_quicker(call.tokens.ids.device)
        if (costs := costs_of(call.encoder, call.tokens, in_int8)) is None:
            return None
        context, states, features = _scan(call, in_int8, with_products=corpus_size >= LARGE_CORPUS)
        found = doubts(scorer, features, labelled(), len(states), seed)
        offer = lottery(found, call.tokens.packing.lengths.numpy(), whole_sentences or not context.is_recorded)
        self.scanned_tokens += len(states)
        if not costs.pays(offer.trained_share):
            self.pause = self.steps_to_skip = min(max(1, 2 * self.pause), _LONGEST_PAUSE)
            return None
        self.pause, self.selecting_steps = 0, self.selecting_steps + 1
        return Chosen(call, context, states, offer.draw())


def is_too_small(sentences: int) -> bool:
    """A small corpus is soon known by heart. Selection then gains no more score, while all data still does."""
    return sentences < _SMALLEST_CORPUS


def is_annealing(progress: Progress) -> bool:
    """A long run ends on all data, which wins back some of the score that selection costs. A short one needs speed."""
    return progress.epochs_done >= _SHORT_RUN and progress.done >= _ALL_DATA_FROM


@torch.no_grad()
def _scan(call: PackedCall, in_int8: bool, with_products: bool) -> tuple[ScanCache, Tensor, Tensor]:
    """Without dropout: the keys and values, the last hidden states, and the classifier's input."""
    context, device = ScanCache(call.tokens), call.tokens.ids.device.type
    # Gradient checkpointing is there to save memory, and the context takes several times what it keeps.
    tokens = call.tokens if survey(call.encoder).is_checkpointed else context.recording(with_products)
    # Autocast would keep the weights that it casts here, without their gradients, for the training pass.
    precision = torch.get_autocast_dtype(device), torch.is_autocast_enabled(device) and not in_int8
    with torch.autocast(device, *precision, cache_enabled=False):
        states = call.encode(view_of(call.encoder, evaluating=True), tokens, in_int8=in_int8)
        return context, states, call.features(states)


@torch.no_grad()
def doubts(scorer: Scorer, features: Tensor, labelled: Labelled, tokens: int, seed: int) -> NDArray[np.float64]:
    """For each token, the share of the draws that dissent, or 1 if the teacher misses its label.

    That is roughly the size of its gradient.
    """
    with torch.autocast(features.device.type, enabled=False):
        votes = scorer.centred_vote(
            ModelOutputs(features, scorer.scores(features), labelled.labels), _LOGIT_NOISE, seed
        )
    dissent = (1 - votes.token_frequency) * (votes.token_frequency < scorer.setup.teacher.threshold)
    found = torch.where(votes.token_disagrees, 1.0, dissent).flatten()
    return found.new_zeros(tokens).index_add_(0, labelled.tokens.flatten(), found).cpu().double().numpy()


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
    """Chances in proportion to the gradients add the least noise."""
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
