"""Runs `tabs train` through the Triton vote, and repeats each vote on the CPU from the same features.

Usage: python -m bench.same_selection FLAGS, with those of `tabs train`. Without a GPU, set TRITON_INTERPRET=1.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch

from tabs_kernels.vote import Votes, check, dispatch, inputs
from tabs_kernels.vote.problem import Settings, problem_of


@dataclass
class Tally:
    other: str  # "cpu", or "torch" where the C extension is not built
    sentences: int = 0
    selected: int = 0
    near_ties: int = 0  # sentences that differ, in votes that both match the reference
    wrong: int = 0

    def __str__(self) -> str:
        return (
            f"Of {self.sentences:,} votes on a sentence, triton selected {self.selected:,}. The {self.other} back end "
            f"differs on {self.near_ties:,} near ties and {self.wrong:,} others."
        )

    @property
    def passed(self) -> bool:
        return self.sentences > 0 and not self.wrong


@contextmanager
def compared() -> Iterator[Tally]:
    tally, check_and_run = Tally(dispatch.backend_for("auto", torch.device("cpu"))), dispatch.check_and_run

    def both(tensors: tuple[Any, ...], settings: Settings, seed: int, name: str, validate: bool) -> Votes:
        ours = check_and_run(tensors, settings, seed, "triton", validate)
        problem = problem_of(inputs.checked(*tensors), settings, seed).to("cpu")
        theirs = dispatch.run(problem, tally.other, validate)
        tally.sentences += problem.sentences
        tally.selected += int(ours.selected.sum())
        if differing := int((ours.selected.cpu() != theirs.selected).sum()):
            excused = not any(check.compare(problem, votes).faults for votes in (ours, theirs))
            tally.near_ties += differing * excused
            tally.wrong += differing * (not excused)
        return ours

    with patch.object(dispatch, "check_and_run", both):
        yield tally


if __name__ == "__main__":
    from tabs.cli import main

    with compared() as found:
        status = main(["train", *sys.argv[1:], "--backend", "triton"])
    print(found)
    sys.exit(status or not found.passed)
