"""Each way to a drawn weight. The interpreter runs programs in turn, so the first finds the weight cache unfinished."""

import pytest
import torch

from tabs_kernels.vote import check
from tabs_kernels.vote.cases import Case
from tests.kernels.backends import GPU, TRITON_DEVICE, run_triton

triton_launch = pytest.importorskip("tabs_kernels.vote.triton_launch")
needs_interpreter = pytest.mark.skipif(GPU, reason="only the interpreter can count")

TILE = triton_launch.TILES["cached"][0]._replace(classes=2, draws=16, hidden=16, looks=2)
CASE = Case("", lengths=(20, 25, 20), hidden=32, classes=3, n_samples=16, noise=0.4)
WEIGHTS = 3 * 16 * 33

pytestmark = pytest.mark.slow


@pytest.fixture
def weight_cache(monkeypatch):
    """The same memory for every launch, as torch's allocator will often give."""
    memory = torch.zeros(triton_launch.cache_words(CASE.classes, CASE.hidden, TILE), dtype=torch.int64)
    memory = memory.to(TRITON_DEVICE)
    monkeypatch.setattr(triton_launch, "_new_weight_cache", lambda device, words: memory)
    return memory


def counted(problem, source="cached", **changes):
    from tests.kernels.vote_counters import counting

    with counting() as work:
        assert check.compare(problem, run_triton(problem, source, TILE, **changes)).faults == []
    return work


@needs_interpreter
@pytest.mark.parametrize("programs", [1, 3, 7])
def test_each_weight_is_drawn_once_whoever_draws_it(programs):
    work = counted(CASE.problem(), programs=programs)
    assert (len(work.draws), max(work.draws.values())) == (WEIGHTS, 1)
    assert (work.drawn_for_another > 0) == (programs > 1)


@needs_interpreter
def test_nothing_is_drawn_again_from_a_ready_weight_cache(weight_cache, monkeypatch):
    monkeypatch.setattr(triton_launch, "_stamps", iter([5, 5]))
    assert [len(counted(CASE.problem()).draws) for _ in range(2)] == [WEIGHTS, 0]


@needs_interpreter
def test_without_a_weight_cache_every_tile_draws_for_itself():
    work = counted(CASE.problem(), "uncached")
    assert set(work.draws.values()) == {work.rows // TILE.unsure} != {1}


@needs_interpreter
def test_only_unsure_tokens_reach_the_products():
    problem = Case("", (14,) * 30, hidden=16, classes=3, n_samples=16, noise=0.02, rho_spread=0).problem()
    work = counted(problem, programs=1)
    assert 0 < work.unsure < len(problem.features) / 4
    assert work.rows < work.unsure + TILE.unsure


def test_what_an_earlier_launch_left_in_the_weight_cache_is_never_used(weight_cache):
    first = CASE.problem()
    for problem in (first, first._replace(seed=1), first._replace(seed=1, mu=-first.mu, rho=first.rho + 1)):
        assert check.compare(problem, run_triton(problem, tile=TILE)).faults == []


def test_a_program_that_never_looks_gives_the_same_bits():
    problem = CASE.problem()
    patient, hasty = (run_triton(problem, tile=TILE._replace(looks=looks)) for looks in (3, 0))
    assert all(map(torch.equal, patient, hasty))


def test_a_captured_call_clears_its_weight_cache(monkeypatch):
    monkeypatch.setattr(triton_launch, "is_capturing", lambda device: True)
    monkeypatch.setattr(torch, "empty", torch.ones)
    assert triton_launch._new_weight_cache(torch.device("cpu"), 64).tolist() == [0] * 64
