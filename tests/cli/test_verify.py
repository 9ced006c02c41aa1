import json

import pytest

from tabs_kernels import verification
from tabs_kernels.crf import api, check
from tabs_kernels.vote import cases, dispatch, plain_torch
from tests.kernels.backends import HAS_CPU_KERNEL, HAS_TRITON, needs_cpu_kernel, needs_triton

BACKENDS = {"vote": dispatch.BACKENDS, "crf": api.BACKENDS}


@pytest.fixture(autouse=True)
def one_case(monkeypatch):
    monkeypatch.setattr(cases, "STANDARD", cases.STANDARD[1:2])  # the kernels' own tests run them all
    monkeypatch.setattr(check, "STANDARD", check.STANDARD[:1])


def statuses(done):
    return {(row["kernel"], row["backend"], row["status"]) for row in json.loads(done.out)["results"]}


@pytest.mark.slow
def test_every_back_end_that_is_installed_runs_and_passes(tabs_command):
    done = tabs_command("verify", "--json")
    assert (done.status, json.loads(done.out)["ok"]) == (0, True)
    assert statuses(done) == {
        (kernel, backend, "ok" if is_there else "missing")
        for kernel in ("vote", "crf")
        for backend, is_there in {"torch": True, "cpu": HAS_CPU_KERNEL, "triton": HAS_TRITON}.items()
    }


def other_draws(run):
    return lambda problem, **options: run(problem._replace(seed=77), **options)


def transposed(run):
    def planted(potentials, *rest, **options):
        return run(potentials._replace(transitions=potentials.transitions.T.contiguous()), *rest, **options)

    return planted


@pytest.mark.slow
@pytest.mark.parametrize(
    "backend",
    [
        "torch",
        pytest.param("cpu", marks=needs_cpu_kernel),
        pytest.param("triton", marks=[needs_triton, pytest.mark.slow]),
    ],
)
@pytest.mark.parametrize(
    ("kernel", "function", "fault", "line"),
    [("vote", "run", other_draws, "token_frequency is wrong"), ("crf", "forward_backward", transposed, "is off by")],
)
def test_a_planted_fault_fails_its_back_end_alone(tabs_command, monkeypatch, backend, kernel, function, fault, line):
    for name, backends in BACKENDS.items():
        if (name, backend) != (kernel, "triton"):  # the interpreter is slow
            monkeypatch.setitem(backends._loaded, "triton", "left out")
    module = BACKENDS[kernel].load(backend)
    monkeypatch.setattr(module, function, fault(getattr(module, function)))
    done = tabs_command("verify", "--json")
    assert (done.status, json.loads(done.out)["ok"]) == (1, False)
    assert [found for found in statuses(done) if found[2] == "MISMATCH"] == [(kernel, backend, "MISMATCH")]
    assert line in done.out


def test_the_table_names_a_fault(tabs_command, monkeypatch):
    for backends in BACKENDS.values():
        monkeypatch.setitem(backends._loaded, "triton", "left out")
    monkeypatch.setattr(plain_torch, "run", other_draws(plain_torch.run))
    done = tabs_command("verify")
    assert done.status == 1
    assert "MISMATCH" in done.out
    assert "vote, torch cpu: mask with holes: token_frequency is wrong" in done.out


def test_what_is_missing_is_named_with_its_cost(tabs_command, monkeypatch):
    monkeypatch.setattr(dispatch.BACKENDS, "load", lambda name: plain_torch if name == "torch" else "not installed")
    monkeypatch.setitem(api.BACKENDS._loaded, "triton", "left out")
    done = tabs_command("verify")
    assert done.status == 0
    assert "not installed. So the CPU uses the torch back end" in done.out


def test_triton_without_a_gpu_is_not_said_to_be_unusable(monkeypatch):
    device = pytest.importorskip("tabs_kernels.triton_device")
    monkeypatch.setattr(device, "INTERPRETED", False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    (said,) = {
        check.keywords["missing"]
        for check in verification.checks()
        if "missing" in check.keywords and "triton" in check.args
    }
    assert "a GPU would use it" in said
