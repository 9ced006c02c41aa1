"""The launch itself. On a GPU, `make gpu-check` runs this file too."""

import pytest
import torch

import tabs
from tabs_kernels.vote import check, dispatch
from tabs_kernels.vote.cases import Case
from tests.kernels.backends import GPU, TRITON_DEVICE, needs_gpu, run_triton

triton_launch = pytest.importorskip("tabs_kernels.vote.triton_launch")
SHIPPED = [triton_launch.Config(design, tile) for design, tiles in triton_launch.TILES.items() for tile in tiles]


def public_call(problem, **options):
    return tabs.vote(
        *problem[:4],
        mask=problem.mask,
        offsets=problem.offsets,
        bias_mu=problem.bias_mu,
        bias_rho=problem.bias_rho,
        sampling="logits" if problem.sample_logits else "weights",
        **{"backend": "triton"} | options,
    )


@pytest.fixture(params=["redraw", "bank", "logits"])
def design(request, monkeypatch):
    monkeypatch.setenv("TABS_TRITON_BANK", str(int(request.param == "bank")))
    return request.param


@pytest.mark.parametrize("config", SHIPPED, ids=lambda config: f"{config.design}-{config.tile.draws}")
def test_every_shipped_tile_matches_the_reference(config):
    lengths = (config.tile.tokens + 3, 0, 2) * (40 if GPU else 1)
    case = Case("", lengths, hidden=config.tile.hidden + 3, classes=3, n_samples=config.tile.draws - 1, noise=0.5)
    problem = case.problem()._replace(sample_logits=config.design == "logits")
    assert check.compare(problem, run_triton(problem, config=config)).faults == []


@pytest.mark.parametrize("layout", ["mask", "offsets"])
def test_is_one_launch_and_no_torch_computation(design, layout, monkeypatch):
    from torch.utils._python_dispatch import TorchDispatchMode

    problem = Case("", layout=layout, sample_logits=design == "logits").problem().to(TRITON_DEVICE)
    triton_launch.run(problem)  # the bank's counters are zeroed once
    launches, operations = [], set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if not function.is_view:
                operations.add(function.overloadpacket.__name__)
            return function(*args, **(kwargs or {}))

    kernel_type = type(triton_launch.vote_kernel)
    monkeypatch.setattr(kernel_type, "run", lambda self, *args, **options: launches.append(options["DESIGN"]))
    monkeypatch.setattr(triton_launch, "self_check", lambda *_: None)
    # Offsets on the host are always checked; on a device they are not.
    monkeypatch.setattr(dispatch, "_with_checked_boundaries", lambda problem, validate: problem)
    with Recorder():
        public_call(problem)
    assert launches == [design]
    assert operations <= {"empty", "new_empty"}


@needs_gpu
@pytest.mark.parametrize("layout", ["mask", "offsets"])
def test_the_profiler_sees_one_kernel_and_the_host_never_waits(design, layout):
    problem = Case("", layout=layout, sample_logits=design == "logits").problem().to("cuda")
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


def test_repeated_runs_agree(design):
    """On a GPU this is what would expose a race; in the interpreter it shows that the counters are reset."""
    case = Case("", lengths=(9, 30, 2, 17) * (2000 if GPU else 2), sample_logits=design == "logits")
    problem = case.problem().to(TRITON_DEVICE)
    problems = [problem._replace(seed=seed) for seed in (1, 2)]  # so that a stale bank would be a wrong one
    first = [run_triton(problem, design) for problem in problems]
    assert check.compare(problems[1], first[1]).faults == []
    for turn in range(300 if GPU else 1):
        assert all(map(torch.equal, run_triton(problems[turn % 2], design), first[turn % 2]))


@needs_gpu
def test_runs_on_the_current_stream(design):
    problem = Case("", layout="mask", sample_logits=design == "logits").problem().to("cuda")
    wanted, late = public_call(problem), torch.zeros_like(problem.features)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        votes = public_call(problem._replace(features=late.copy_(problem.features)))
    torch.cuda.synchronize()
    assert all(map(torch.equal, votes, wanted))


def test_offsets_past_32_bits():
    problem = Case("", lengths=(2, 1), hidden=32, dtype=torch.float16).problem().to(TRITON_DEVICE)
    # Only the pages that are written to are ever backed by memory.
    far_apart = problem.features.new_empty(2**31 + 64).as_strided((3, 32), (2**30 + 16, 1)).copy_(problem.features)
    assert check.compare(problem, run_triton(problem._replace(features=far_apart))).faults == []


def test_unchecked_offsets_stay_inside_the_tensors():
    problem = Case("", lengths=(4, 4, 4), layout="offsets").problem()
    wild = problem._replace(offsets=torch.tensor([0, 4, 10**9, 10**10]))
    assert run_triton(wild).labels.tolist() == run_triton(problem).labels.tolist()


def test_waiting_is_opt_in_and_only_between_tiles(monkeypatch):
    large, small = Case("").problem(), Case("", lengths=(5,)).problem()
    monkeypatch.delenv("TABS_TRITON_BANK", raising=False)
    assert triton_launch.choose_config(large).design == "redraw"
    monkeypatch.setenv("TABS_TRITON_BANK", "1")
    assert [triton_launch.choose_config(problem).design for problem in (large, small)] == ["bank", "redraw"]


def test_the_first_use_check_passes_a_good_kernel_and_names_a_bad_one(monkeypatch):
    self_check, run = triton_launch.self_check.__wrapped__, triton_launch.run
    arguments = (triton_launch.choose_config(Case("").problem()), torch.device(TRITON_DEVICE), torch.float32, 24)
    assert self_check(*arguments) is None
    monkeypatch.setattr(triton_launch, "run", lambda problem, config: run(problem._replace(seed=99), config))
    assert "does not match the reference" in self_check(*arguments)
    monkeypatch.setattr(triton_launch, "run", lambda problem, config: 1 / 0)
    assert "did not compile or run (ZeroDivisionError" in self_check(*arguments)
