"""The launch itself. On a GPU, `make gpu-check` runs this file too."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tabs_kernels.vote import check, dispatch, known_calls
from tabs_kernels.vote.cases import Case
from tests.kernels.backends import GPU, TRITON_DEVICE, public_call, run_triton

triton_launch = pytest.importorskip("tabs_kernels.vote.triton_launch")
SHIPPED = {f"{source}-{tile.draws}": (source, tile) for source, tiles in triton_launch.TILES.items() for tile in tiles}

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_tile_matches_the_reference(name):
    source, tile = SHIPPED[name]
    lengths = (tile.tokens + 3, 0, 2) * 40 if GPU else (tile.unsure + 3, 0, 2)
    case = Case("", lengths, hidden=tile.hidden + 3, classes=3, n_samples=tile.draws - 1, noise=0.5)
    problem = case.problem()._replace(sample_logits=source == "logits")
    assert check.compare(problem, run_triton(problem, source, tile)).faults == []


@pytest.mark.parametrize("sample_logits", [False, True])
@pytest.mark.parametrize("layout", ["mask", "offsets"])
def test_is_one_launch_and_no_torch_computation(sample_logits, layout, monkeypatch, untouched_results):
    problem = Case("", layout=layout, sample_logits=sample_logits).problem().to(TRITON_DEVICE)
    launches, operations = [], set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if not function.is_view:
                operations.add(function.overloadpacket.__name__)
            return function(*args, **(kwargs or {}))

    monkeypatch.setattr(type(triton_launch.vote_kernel), "run", lambda kernel, *_, **__: launches.append(kernel))
    monkeypatch.setattr(triton_launch, "self_check", lambda *_: [])
    monkeypatch.setattr(known_calls, "_launches", {})
    with Recorder():
        public_call(problem)
    assert launches == [triton_launch.vote_kernel]
    assert operations == {"empty"}


@pytest.mark.parametrize("sample_logits", [False, True])
@pytest.mark.parametrize("programs", [1, 2, 40])
def test_results_do_not_depend_on_how_programs_share_the_sentences(programs, sample_logits):
    """One sentence spans several screens and several tiles of draws, and most of the 40 programs get none."""
    case = Case("", (0, 3, 290, 0, 0, 11, 1, 0), hidden=24, classes=3, layout="mask", sample_logits=sample_logits)
    problem = case.problem()
    assert check.compare(problem, run_triton(problem, programs=programs)).faults == []


def test_more_sentences_than_one_search_or_one_store_takes():
    problem = Case("", (1, 0, 2) * 100, hidden=8, classes=2, noise=0.1).problem()
    assert check.compare(problem, run_triton(problem, programs=1)).faults == []
    assert check.compare(problem, run_triton(problem, programs=2)).faults == []


def test_offsets_past_32_bits():
    problem = Case("", lengths=(2, 1), hidden=32, dtype=torch.float16).problem().to(TRITON_DEVICE)
    # Only the pages that are written to are ever backed by memory.
    far_apart = problem.features.new_empty(2**31 + 64).as_strided((3, 32), (2**30 + 16, 1)).copy_(problem.features)
    assert check.compare(problem, run_triton(problem._replace(features=far_apart))).faults == []


def test_unchecked_offsets_stay_inside_the_tensors():
    problem = Case("", lengths=(4, 4, 4), layout="offsets").problem()
    wild = problem._replace(offsets=torch.tensor([0, 4, 10**9, 10**10]))
    assert run_triton(wild).labels.tolist() == run_triton(problem).labels.tolist()


def test_a_weight_cache_that_would_be_too_large_is_done_without():
    def source(classes, hidden):
        weights = torch.empty(classes, hidden, device=TRITON_DEVICE)
        problem = Case("", (1,), hidden, 2, n_samples=256).problem().to(TRITON_DEVICE)._replace(mu=weights, rho=weights)
        return triton_launch.plan_for(problem).binary.source

    assert [source(200, 1024), source(512, 1024)] == ["cached", "uncached"]


@pytest.mark.parametrize(
    ("change", "aligned"),
    [
        (lambda features: features, True),
        (lambda features: features.repeat(1, 2)[:, :96], True),
        (lambda features: features.repeat(1, 2)[:, 1:97], False),
        (lambda features: torch.nn.functional.pad(features, (0, 1))[:, :96], False),
        (lambda features: features.T.contiguous().T, False),
    ],
)
def test_wide_loads_are_promised_only_where_every_row_allows_them(change, aligned):
    problem = Case("", (6, 3)).problem().to(TRITON_DEVICE)
    problem = problem._replace(features=change(problem.features))
    assert triton_launch.plan_for(problem).binary.aligned is aligned
    assert check.compare(problem, run_triton(problem)).faults == []


def test_a_call_in_a_known_form_skips_the_checks_but_not_its_values(monkeypatch):
    first = Case("", (6, 3), hidden=16, layout="offsets").problem().to(TRITON_DEVICE)
    second = Case("", (2, 7), hidden=16, layout="offsets", seed=1).problem().to(TRITON_DEVICE)
    public_call(first)
    monkeypatch.setattr(dispatch.inputs, "checked", None)
    assert check.compare(second, public_call(second)).faults == []
    with pytest.raises(ValueError, match="offsets covers 18 tokens"):
        public_call(second._replace(offsets=2 * second.offsets), validate=True)


@pytest.mark.parametrize(
    "change",
    [
        lambda p: p._replace(features=p.features.bfloat16()),
        lambda p: p._replace(features=p.features.mT.contiguous().mT),
        lambda p: p._replace(features=torch.nn.functional.pad(p.features.flatten(), (1, 0))[1:].view_as(p.features)),
        lambda p: p._replace(mu=p.mu.T.contiguous().T),
        lambda p: p._replace(mask=None, features=p.features.nan_to_num()),
        lambda p: p._replace(bias_rho=None),
        lambda p: p._replace(n_samples=7),
        lambda p: p._replace(sample_logits=True),
    ],
)
def test_a_call_in_another_form_gets_its_own_launch(change):
    problem = Case("", (6, 3), hidden=16, layout="mask", noise=1.0).problem().to(TRITON_DEVICE)
    for given in (problem, change(problem), change(problem)):
        assert check.compare(given, public_call(given)).faults == []


def test_a_launch_that_may_be_unchecked_is_not_remembered(monkeypatch):
    monkeypatch.setattr(known_calls, "_launches", {})
    monkeypatch.setattr(triton_launch, "is_capturing", lambda device: True)
    public_call(Case("", (2,), hidden=16).problem().to(TRITON_DEVICE))
    assert known_calls._launches == {}


@pytest.mark.parametrize("layout", ["mask", "offsets"])
def test_a_known_call_is_converted_without_its_checks(layout, monkeypatch):
    def unconverted(problem):
        table = torch.column_stack([problem.mu, problem.bias_mu]).double()
        changes = {"mu": table[:, :-1], "bias_mu": table[:, -1], "student_labels": problem.student_labels.int()}
        sentences = problem.mask.long() if layout == "mask" else problem.offsets.int().cpu()
        return problem._replace(**changes, **{layout: sentences})

    first, second = (Case("", (6, 3), 16, layout=layout, seed=seed).problem().to(TRITON_DEVICE) for seed in (0, 1))
    public_call(unconverted(first))
    monkeypatch.setattr(dispatch.inputs, "checked", None)
    assert check.compare(second, public_call(unconverted(second))).faults == []


def test_a_subclass_that_reached_the_operation_unchecked_excuses_no_later_call():
    class Labelled(torch.Tensor):
        pass

    problem = Case("", (6, 3), 16, layout="mask").problem().to(TRITON_DEVICE)
    dispatch.run(problem._replace(mask=problem.mask.as_subclass(Labelled)), "triton", False)
    with pytest.raises(ValueError, match="mask must have shape"):
        public_call(problem._replace(mask=problem.mask[:1].as_subclass(Labelled)))
