import pytest
import torch

from tabs_kernels.vote.problem import Shapes, Votes

WRONG = {torch.int64: -7, torch.float32: torch.nan, torch.bool: True}


@pytest.fixture(autouse=True)
def results_start_wrong(request, monkeypatch):
    """Reused memory often holds the right answer already, which would hide a result that was never written."""
    if "untouched_results" in request.fixturenames:
        return
    empty_votes = Shapes.empty_votes
    monkeypatch.setattr(
        Shapes, "empty_votes", lambda shapes: Votes._make(f.fill_(WRONG[f.dtype]) for f in empty_votes(shapes))
    )


@pytest.fixture
def untouched_results():
    """For tests that count operations."""
