"""Whether the rows of this epoch were the sentences that they were taken for. If not, it warns, and keeps them all."""

from typing import Any

import torch
from torch import Tensor

from tabs.integrations.loop_warnings import LoopWarnings
from tabs.integrations.row_check import Finding, RowCheck
from tabs.selection.sampler import EpochSampler

_LOST_ROWS = "a batch was skipped before observe, as by `continue`, or the collate function drops or packs rows"
_CAUSES = {
    Finding.REORDERED: "the collate function sorts its rows, or batches come out of order (in_order=False)",
    Finding.SHIFTED: f"{_LOST_ROWS} or sorts them, or batches come out of order (in_order=False)",
    Finding.CHANGED: "the collate function sorts its rows, or batches are skipped or out of order, or labels change",
}


class RowTracker:
    def __init__(self, sampler: EpochSampler, dataset: Any) -> None:
        self._sampler, self._check, self.warn = sampler, RowCheck(dataset), LoopWarnings()
        self.is_counting = self.is_lost = self._is_lost_for_good = False

    def begin_anew(self) -> None:
        """After a state was loaded."""
        self._check.forget()
        self.is_lost = self._is_lost_for_good

    def saw(self, ids: Tensor, labels: Tensor) -> None:
        if self._check.is_due:
            self.check()
        if self._sampler.reads_ids and not self.is_lost:
            self._check.add(ids, labels)

    def check(self, is_last: bool = False) -> Finding:
        found = self._check.run(is_last, remembers=self.is_counting)
        if found is Finding.CHANGED:
            self._is_lost_for_good = True
            self._sampler.doubt(torch.arange(self._sampler.sentences))
        if found.is_misfit:
            self.lose(_CAUSES[found])
        return found

    def end_epoch(self, rows_are_missing: bool) -> None:
        if self.check(is_last=True) is not Finding.CONFIRMED and rows_are_missing and self.is_counting:
            self.lose(_LOST_ROWS)
        if self._is_lost_for_good:
            self._sampler.doubt(self._sampler.chosen.nonzero().squeeze(1))
        self.is_lost = self._is_lost_for_good

    def lose(self, cause: str) -> None:
        if not self._sampler.reads_ids:
            return
        self.is_lost = True
        self._check.forget()
        self._sampler.doubt(self._sampler.chosen.nonzero().squeeze(1))
        self.warn.wrong_rows(cause, self.is_counting)

    def mixed_up_passes(self, ids: Tensor) -> None:
        if self._sampler.reads_ids:
            self._sampler.doubt(ids)
        self.warn.unclear_pass()

    def scan_misfit(self) -> None:
        self._sampler.doubt(torch.arange(self._sampler.sentences))
        self.warn.wrong_scan()
