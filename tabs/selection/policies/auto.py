"""What `auto` does between epochs: a sentence that the teacher found settled sits out most later ones."""

import math

from torch import Tensor

from tabs.selection.policies.scanless import DoubtedSampler
from tabs.selection.progress import Progress

_ALL_DATA_FROM = 7 / 8  # of a run
_SHORT_RUN = 2  # epochs


def is_annealing(progress: Progress) -> bool:
    """A long run ends on all data, which wins back some of the score that selection costs. A short one needs speed."""
    return progress.epochs_done >= _SHORT_RUN and progress.done >= _ALL_DATA_FROM


class AutoSampler(DoubtedSampler):
    REVISIT_EVERY = 5  # epochs
    FEWEST_SENTENCES = 2_000  # in an epoch, since a student needs its steps

    def enough_visits(self) -> float:
        return math.inf

    def _revisited(self, settled: Tensor, epoch: int) -> Tensor:
        """The next in turn: a fifth of the settled ones, or as many as fill the epoch."""
        count = int(settled.sum())
        wanted = max(count // self.REVISIT_EVERY, self.FEWEST_SENTENCES - (self.sentences - count))
        places = (self._turns() - epoch * self.sentences // self.REVISIT_EVERY) % self.sentences
        next_in_turn = places.where(settled, self.sentences).argsort()[:wanted]
        return settled & settled.new_zeros(self.sentences).index_fill_(0, next_in_turn, True)
