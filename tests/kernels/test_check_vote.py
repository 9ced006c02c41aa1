import inspect

import pytest
import torch

import tabs
from tabs_kernels.vote import cases, dispatch, plain_torch
from tests.kernels.backends import needs_cpu_kernel

HOST = ["torch", pytest.param("cpu", marks=needs_cpu_kernel)]


def checked(problem, **options):
    named = {"mask": problem.mask, "bias_mu": problem.bias_mu, "bias_rho": problem.bias_rho}
    return tabs.check_vote(*problem[:5], **named, **options)


def plant(monkeypatch, backend, change):
    module = dispatch.BACKENDS.load(backend)
    run = module.run
    monkeypatch.setattr(module, "run", lambda problem: change(run(problem)))


def test_it_takes_the_votes_arguments():
    assert list(inspect.signature(tabs.check_vote).parameters) == list(inspect.signature(tabs.vote).parameters)
    with pytest.raises(ValueError, match="lengths covers 3 tokens, but features has 4"):
        tabs.check_vote(torch.ones(4, 8), torch.ones(2, 8), torch.ones(2, 8), lengths=[3])


@pytest.mark.parametrize("backend", HOST)
@pytest.mark.parametrize("layout", ["lengths", "mask"])
def test_a_sound_back_end_passes(backend, layout):
    report = checked(cases.Case("", layout=layout).problem(), backend=backend, seed=2**63, sampling="logits")
    assert (report.ok, report.faults, report.backend) == (True, [], backend)
    assert str(report) == f"{backend}: ok; 0 of {report.tokens} tokens differ"


@pytest.mark.parametrize("backend", HOST)
def test_a_planted_fault_is_found_and_placed(backend, monkeypatch):
    problem = cases.Case("").problem()
    assert checked(problem, backend=backend)  # so the fault comes after a call of this form is known
    plant(monkeypatch, backend, lambda votes: votes._replace(labels=votes.labels.index_fill(0, torch.tensor(10), 77)))
    report = checked(problem, backend=backend)
    assert not report
    assert report.unexplained.nonzero().tolist() == report.differs.nonzero().tolist() == [[10]]
    assert any(line.startswith("token 10, in sentence 3: labels is 77") for line in report.faults)


@pytest.mark.parametrize(
    ("field", "change", "line"),
    [
        ("token_frequency", lambda values: values * torch.nan, "token 0 of sentence 0: token_frequency is nan"),
        ("selected", torch.logical_not, "sentence 1: selected is True, the reference's False"),
        ("frequency", lambda values: values[1:], "frequency is torch.float32 [7], not torch.float32 [8]"),
    ],
)
def test_other_faults_are_named_in_few_lines(field, change, line, monkeypatch):
    plant(monkeypatch, "torch", lambda votes: votes._replace(**{field: change(getattr(votes, field))}))
    report = checked(cases.Case("", layout="mask").problem(), backend="torch")
    assert not report.ok
    assert line in str(report)
    assert len(report.faults) < 30


def test_a_near_tie_that_goes_the_other_way_is_listed_but_passes(monkeypatch):
    run = plain_torch.run
    monkeypatch.setattr(plain_torch, "run", lambda problem: run(problem._replace(mu=problem.mu.flip(0))))
    for gap, explained in ((2**-20, True), (2**-16, False)):
        mu = torch.tensor([[1.0], [1 + gap]]).expand(2, 8)
        report = tabs.check_vote(torch.ones(1, 8), mu, torch.full((2, 8), -40.0), lengths=[1], backend="torch")
        assert (report.ok, report.differs.tolist(), len(report.rounded)) == (explained, [True], explained)
