import pytest
import torch

from tabs_kernels.vote.problem import Problem, Votes

WRONG = {torch.int64: -7, torch.float32: torch.nan, torch.bool: True}


@pytest.fixture(autouse=True)
def results_start_wrong(request, monkeypatch):
    """Reused memory often holds the right answer already, which would hide a result that was never written."""
    if "untouched_results" in request.fixturenames:
        return
    empty_votes = Problem.empty_votes
    monkeypatch.setattr(
        Problem, "empty_votes", lambda problem: Votes._make(f.fill_(WRONG[f.dtype]) for f in empty_votes(problem))
    )


@pytest.fixture
def untouched_results():
    """For tests that count operations."""
