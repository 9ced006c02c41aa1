"""What only a GPU can show: races, streams and graphs. `make gpu-check` gives each test a process of its own."""

import dataclasses

import pytest
import torch

from tabs_kernels.vote import check
from tabs_kernels.vote.cases import Case
from tests.kernels.backends import GPU, TRITON_DEVICE, TRITON_MARKS, needs_gpu, public_call, run_triton

pytestmark = TRITON_MARKS

LAUNCHES = 1000 if GPU else 2
# BERT-base's shape, with more sentences than programs. Without a GPU the first test still runs, small.
CASE = (
    Case("", (9, 30, 2, 17) * 50, hidden=768, noise=0.1, layout="offsets")
    if GPU
    else Case("", (9, 5), 16, layout="offsets")
)


def problems(case=CASE):
    """A new seed each, so that a stale block of the weight cache would be a wrong one."""
    problem = case.problem().to(TRITON_DEVICE)
    return [problem._replace(seed=seed) for seed in range(1, LAUNCHES + 1)]


def mismatches(given, results):
    """One program alone cannot race, and must give the same bits. The first few also meet the reference."""
    assert [check.compare(*pair).faults for pair in zip(given[:2], results, strict=False)] == [[], []]
    return [
        problem.seed
        for problem, votes in zip(given, results, strict=True)
        if not all(map(torch.equal, votes, run_triton(problem, programs=1)))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("sample_logits", [False, True])
def test_launches_in_a_row(sample_logits):
    given = problems(dataclasses.replace(CASE, sample_logits=sample_logits))
    assert mismatches(given, [public_call(problem) for problem in given]) == []


@needs_gpu
def test_launches_on_two_streams():
    given, streams, results = problems(), (torch.cuda.Stream(), torch.cuda.Stream()), []
    public_call(given[0])
    torch.cuda.synchronize()
    for problem in given:
        with torch.cuda.stream(streams[problem.seed % 2]):
            results.append(public_call(problem))
    torch.cuda.synchronize()
    assert mismatches(given, results) == []


@needs_gpu
def test_more_programs_than_the_card_holds_never_wait_for_ever():
    given = problems()[:50]
    assert mismatches(given, [run_triton(problem, programs=5000) for problem in given]) == []


@needs_gpu
def test_replayed_graphs():
    """A graph keeps its seed, so each has its own, and is replayed on another stream with other weights."""
    given, results = problems(), []
    mu, stream = given[0].mu.clone(), torch.cuda.Stream()
    public_call(given[0])
    for problem in given:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):  # torch.cuda.graph would collect garbage each time
            stream.wait_stream(torch.cuda.default_stream())
            graph.capture_begin()
            votes = public_call(problem._replace(mu=mu))
            graph.capture_end()
        for weights in (-problem.mu, problem.mu):
            mu.copy_(weights)
            graph.replay()
        results.append(type(votes)._make(field.clone() for field in votes))
        torch.cuda.synchronize()
        if problem.seed % 50 == 0:
            torch.cuda.empty_cache()  # each graph has had a pool of its own
    assert mismatches(given, results) == []


@needs_gpu
def test_the_profiler_sees_one_kernel_and_the_host_never_waits(untouched_results):
    problem = problems()[0]
    public_call(problem)
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch.cuda.set_sync_debug_mode("error")
        try:
            public_call(problem)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
    on_device = [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    assert on_device == ["vote_kernel"]


@needs_gpu
def test_runs_on_the_current_stream():
    problem = problems()[0]
    wanted, late = public_call(problem), torch.zeros_like(problem.features)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        votes = public_call(problem._replace(features=late.copy_(problem.features)))
    torch.cuda.synchronize()
    assert all(map(torch.equal, votes, wanted))
