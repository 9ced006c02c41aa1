"""The default: each sentence is judged in a scan just ahead of its turn, and trained on only if it is doubted."""

import math
from collections.abc import Sequence

from tabs.selection.epoch import EpochRecord
from tabs.selection.judge import Doubts, Evidence
from tabs.selection.policies.scanless import CentredJudge, DoubtedPlan


class ScanningJudge(CentredJudge):
    """Votes in the scans alone."""

    reads_batches = False
    LOGIT_NOISE = 1.0

    def __call__(self, evidence: Evidence, step: int) -> Doubts:
        return Doubts()

    def scanned(self, evidence: Evidence, epoch: int) -> Doubts:
        return super().__call__(evidence, epoch)


class GatedPlan(DoubtedPlan):
    """Chooses the sentences that go before the gate."""

    is_gated = True
    LEAST_GAIN = 0.15  # of the sentences that the first epoch got wrong

    def enough_visits(self) -> float:
        return math.inf

    def enough_epochs(self, ended: Sequence[EpochRecord]) -> float:
        """Twice as many as it took for the errors to halve and level off, so that the rate falls from there on.

        A student that is slow to start levels off too, but with most of its errors left.
        """
        wrong = [record.disagreeing for record in ended]
        for epoch in range(1, len(wrong)):
            if wrong[epoch] <= wrong[0] / 2 and wrong[epoch - 1] - wrong[epoch] <= self.LEAST_GAIN * wrong[0]:
                return 2 * (epoch + 1)
        return math.inf
