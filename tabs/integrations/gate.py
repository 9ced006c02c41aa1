"""The gate in other people's loops, for the first epoch. They need its length beforehand, so a fixed share passes."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from tabs.integrations.order import Order
from tabs.selection.judge import DISAGREEING
from tabs.selection.parts import Scan, Selection, plan_epoch

_ONE_IN = 2  # sentences that pass
_PASSING_A_WINDOW = 128  # for each process


class Gate:
    def __init__(
        self, selection: Selection, scan: Callable[[list[int]], Scan], device: Callable[[], torch.device]
    ) -> None:
        self._selection, self._scan, self._device = selection, scan, device
        self.passed: list[int] = []
        selection.plan.one_in = _ONE_IN
        plan_epoch(selection, scan=())

    def sentence_at(self, place: int, candidates: Tensor) -> int:
        """Scans as far as it must. All processes reach each window together, since the last takes what is left over."""
        size = _ONE_IN * _PASSING_A_WINDOW * self._selection.plan.world.size
        while place >= len(self.passed):
            left = candidates[_ONE_IN * len(self.passed) :]
            window = left if len(left) < 2 * size else left[:size]
            with self._selection.select_time.running(self._device()):
                ranking = self._doubt(window).argsort(descending=True, stable=True)
            self.passed += window[ranking[: -(-len(window) // _ONE_IN)].sort().values].tolist()
        return self.passed[place]

    def _doubt(self, window: Tensor) -> Tensor:
        """The doubted words of each sentence, counted twice where one is wrong."""
        judge, plan = self._selection.judge, self._selection.plan
        found = torch.zeros_like(window)
        for rows, evidence in self._scan(window.tolist()):
            doubts = judge(evidence, len(self.passed))
            assert doubts.verdicts is not None and doubts.words is not None
            plan.update(window[rows], doubts)
            found[rows] = (doubts.words.sum(dim=1) * (1 + (doubts.verdicts == DISAGREEING))).cpu()
        return plan.world.max(found)


class GatedOrder(Order):
    """Counts places, which the gate fills with sentences as the loader comes to them."""

    def __init__(self, candidates: Tensor, gate: Gate, selection: Selection, shards_itself: bool) -> None:
        super().__init__(torch.arange(selection.plan.to_train(0)), None, selection.plan.world, shards_itself)
        self._candidates, self._gate = candidates, gate

    def batch_at(self, position: int, rows: int, opened_at: int) -> Tensor:
        passed, places = self._gate.passed, super().batch_at(position, rows, opened_at).tolist()
        return torch.tensor([passed[place % len(passed)] for place in places])

    def sentences_from(self, position: int) -> Iterator[int]:
        return (self._gate.sentence_at(place, self._candidates) for place in super().sentences_from(position))
