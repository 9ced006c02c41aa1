"""Whether the rows of this epoch were the sentences that they were taken for. If not, it warns, and keeps them all."""

import warnings
from typing import Any

import torch
from torch import Tensor

from tabs.integrations.row_check import Finding, RowCheck
from tabs.selection.plan import Plan

_CURE = "Take the batches from selector.loader(...), and pass their indices= to selector.observe"
_LOST_ROWS = "a batch was skipped before observe, as by `continue`, or the collate function drops or packs rows"
_CAUSES = {
    Finding.REORDERED: "the collate function sorts its rows, or batches come out of order (in_order=False)",
    Finding.SHIFTED: f"{_LOST_ROWS}, or the loader's batches come out of order (in_order=False)",
    Finding.CHANGED: "the collate function sorts its rows, or batches are skipped or out of order, or labels change",
}


class Trust:
    def __init__(self, plan: Plan, dataset: Any) -> None:
        self._plan, self._check = plan, RowCheck(dataset)
        self._warned: set[str] = set()
        self.is_counting = self.is_lost = self._is_lost_for_good = self._was_reopened = False

    def begin_anew(self) -> None:
        """After a state was loaded."""
        self._check.forget()
        self.is_lost, self._was_reopened = self._is_lost_for_good, False

    def saw(self, ids: Tensor, labels: Tensor) -> None:
        if self._check.is_due:
            self.check()
        if self._plan.reads_ids and not self.is_lost:
            self._check.add(ids, labels)

    def check(self, is_last: bool = False) -> Finding:
        found = self._check.run(is_last, remembers=self.is_counting)
        if found is Finding.CHANGED:
            self._is_lost_for_good = True
            self._plan.doubt(torch.arange(self._plan.sentences))
        if found.is_misfit:
            self.lose(_CAUSES[found])
        return found

    def end_epoch(self, rows_are_missing: bool) -> None:
        if self.check(is_last=True) is not Finding.CONFIRMED and rows_are_missing and self.is_counting:
            self.lose(_LOST_ROWS)
        if self._is_lost_for_good:
            self._plan.doubt(self._plan.chosen.nonzero().squeeze(1))
        self.is_lost, self._was_reopened = self._is_lost_for_good, False

    def lose(self, cause: str) -> None:
        if not self._plan.reads_ids:
            return
        self.is_lost = True
        self._check.forget()
        self._plan.doubt(self._plan.chosen.nonzero().squeeze(1))
        cure = _CURE if self.is_counting else "indices= must hold each row's place in the Selector's data set"
        if not self._was_reopened:
            self.warn(
                "rows", f"the rows are not the sentences expected, so the epoch's are all kept. Likely {cause}. {cure}"
            )

    def mixed_up_passes(self, ids: Tensor) -> None:
        if self._plan.reads_ids:
            self._plan.doubt(ids)
        self.warn(
            "passes",
            "the model ran on several batches before observe, and it is unclear which pass the labels belong to, so "
            "the batch's sentences are kept. Call observe straight after the training pass, or pass features= "
            "and logits=",
        )

    def scan_misfit(self) -> None:
        self._plan.doubt(torch.arange(self._plan.sentences))
        self.warn(
            "rows",
            "the scan's rows are not the sentences asked for, so all are kept. Likely the collate function sorts, "
            "drops or packs rows: give Selector one that does not",
        )

    def reopened(self) -> None:
        if self.is_counting and "rows" not in self._warned:
            self._was_reopened = True
            self.warn(
                "reopened",
                "the loader was opened again in the middle of an epoch, after a `break` or for a second pass. It gives "
                "the rest of that epoch, and sentences whose rows are in doubt are kept. Call selector.end_epoch() "
                f"after a break that ends an epoch, and use another loader for other passes. Or: {_CURE}",
            )

    def warn(self, topic: str, message: str) -> None:
        """Once for each topic."""
        if topic not in self._warned:
            self._warned.add(topic)
            warnings.warn(f"tabs: {message}", stacklevel=2)
