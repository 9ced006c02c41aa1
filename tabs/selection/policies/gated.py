"""The default: sentences are judged in a scan just ahead of their turn while that pays, and then as in `scanless`."""

import math
from itertools import pairwise

import torch
from torch import Tensor

from tabs.selection.judge import SETTLED, Doubts, Evidence
from tabs.selection.plan import Choice
from tabs.selection.policies.scanless import UNSEEN, CentredJudge, DoubtedPlan

_SCAN_NOISE = 1.0


class ScanningJudge(CentredJudge):
    def scanned(self, evidence: Evidence, epoch: int) -> Doubts:
        return self._doubts(evidence, epoch, _SCAN_NOISE)


class GatedPlan(DoubtedPlan):
    """Chooses the sentences that go before the gate, and takes the gate away once too many pass it."""

    MOST_PASSING = 0.6  # of an epoch's sentences. Beyond it, scans cost about as much as they save
    LEAST_GAIN = 0.15  # of the sentences that the first epoch got wrong

    @property
    def is_gated(self) -> bool:
        return bool(self.state["is_gated"])

    def enough_visits(self) -> float:
        return math.inf

    def enough_epochs(self) -> float:
        """Twice as many as it took for the errors to halve and level off, so that the rate falls from there on.

        A student that is slow to start levels off too, but with most of its errors left.
        """
        wrong = self.state["wrong"].tolist()
        for epochs, (before, now) in enumerate(pairwise(wrong), 2):
            if now <= wrong[0] / 2 and before - now <= self.LEAST_GAIN * wrong[0]:
                return 2 * epochs
        return math.inf

    def choose(self, epoch: int, progress: float) -> Choice:
        if epoch == 0:
            return super().choose(epoch, progress)
        fresh = self.state["fresh_verdicts"].cpu()
        if self.is_gated and (fresh > SETTLED).sum() > self.MOST_PASSING * self.chosen.sum():
            self.state["is_gated"] = torch.tensor(False)
            self.state["verdicts"][self.chosen & (fresh == UNSEEN)] = SETTLED  # the guess spared them a scan
        choice = super().choose(epoch, progress)
        self.state["wrong"] = torch.tensor([*self.state["wrong"].tolist(), choice.disagreeing])
        return choice

    def _first_state(self) -> dict[str, Tensor]:
        wrong = torch.zeros(0, dtype=torch.int64)  # sentences, after each epoch
        return super()._first_state() | {"is_gated": torch.tensor(True), "wrong": wrong}
