import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tabs_kernels.vote import check
from tabs_kernels.vote.cases import Case
from tests.kernels.backends import host_runners, triton_runners

pytestmark = pytest.mark.slow


def random_cases(longest, sentences, hidden, classes):
    return st.builds(
        Case,
        name=st.just("random"),
        lengths=st.lists(st.integers(0, longest), max_size=sentences).map(tuple),
        hidden=st.integers(1, hidden) | st.sampled_from([32, 64]),
        classes=st.integers(2, classes),
        n_samples=st.integers(1, 40) | st.integers(1, 256),
        threshold=st.just(1.0) | st.floats(0, 1),
        layout=st.sampled_from(["lengths", "offsets", "mask", "full"]),
        dtype=st.sampled_from([torch.float32, torch.float16, torch.bfloat16]),
        noise=st.sampled_from([1e-3, 0.05, 0.3, 2.0]),
        rho_spread=st.sampled_from([0, 0.01, 0.3]),
        sample_logits=st.booleans(),
        screen=st.booleans(),
        bias=st.booleans(),
        student=st.booleans(),
        strided=st.booleans(),
        not_finite=st.booleans(),
        seed=st.integers(-(2**63), 2**63 - 1),
    )


@pytest.mark.parametrize("run", host_runners())
@settings(max_examples=100)
@given(case=random_cases(longest=60, sentences=12, hidden=150, classes=40))
def test_host_back_ends_match_the_reference(run, case):
    problem = case.problem()
    assert check.compare(problem, run(problem)).faults == []


@pytest.mark.parametrize("run", triton_runners())
@settings(max_examples=15)
@given(case=random_cases(longest=40, sentences=5, hidden=130, classes=10))
def test_triton_matches_the_reference(run, case):
    problem = case.problem()
    assert check.compare(problem, run(problem)).faults == []


@pytest.mark.parametrize("run", host_runners())
@pytest.mark.parametrize(
    "options", [{}, {"sample_logits": True}, {"dtype": torch.bfloat16, "hidden": 256, "classes": 17, "n_samples": 8}]
)
def test_input_longer_than_every_chunk_and_queue(run, options):
    case = Case("long", (3000, *range(40), 900), noise=0.1, **{"hidden": 768} | options)
    problem = case.problem()
    assert check.compare(problem, run(problem)).faults == []
