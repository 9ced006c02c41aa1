"""The check that a compiled kernel gets before it is trusted. Here the interpreter stands in for the compiled one."""

import itertools

import pytest
import torch

from tabs_kernels import backends
from tabs_kernels.vote.cases import Case
from tests.kernels.backends import TRITON_DEVICE

triton_launch = pytest.importorskip("tabs_kernels.vote.triton_launch")
triton_device = triton_launch.triton_device
DEVICE = torch.empty(0, device=TRITON_DEVICE).device
BINARY = triton_launch.plan_for(Case("").problem().to(DEVICE)).binary

pytestmark = pytest.mark.slow


@pytest.fixture
def verdict(monkeypatch):
    monkeypatch.setattr(triton_device, "_verdicts", {})

    def as_if_compiled(self_check=triton_launch.self_check, binary=BINARY):
        def check_on_this_machine(*arguments):
            with monkeypatch.context() as restored:
                restored.setattr(triton_device, "INTERPRETED", TRITON_DEVICE == "cpu")
                return self_check(*arguments)

        with monkeypatch.context() as compiled:
            compiled.setattr(triton_device, "INTERPRETED", False)
            return triton_device.verdict(checks.setdefault(self_check, check_on_this_machine), DEVICE, binary)

    checks = {}
    return as_if_compiled


def test_a_wrong_kernel_is_named(verdict, monkeypatch):
    run = triton_launch.run
    monkeypatch.setattr(triton_launch, "run", lambda problem, plan: run(problem._replace(seed=99), plan))
    assert "does not match the reference" in verdict()


def test_a_kernel_that_does_not_compile_is_named(verdict):
    assert "did not compile or run (ZeroDivisionError" in verdict(lambda *_: 1 / 0)


def test_a_full_memory_is_not_held_against_the_kernel(verdict):
    outcomes = [torch.OutOfMemoryError(), None]

    def self_check(device, binary):
        if error := outcomes.pop(0):
            raise error
        return []

    with pytest.raises(torch.OutOfMemoryError):
        verdict(self_check)
    assert verdict(self_check) is None


@pytest.mark.parametrize("kernel", ["vote", "crf"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_good_kernel_passes_under_any_default_type_and_device(verdict, kernel, dtype):
    from tabs_kernels.crf import triton_launch as crf_launch

    torch.set_default_dtype(dtype)
    try:
        with torch.device("meta"):
            assert (verdict() if kernel == "vote" else verdict(crf_launch.self_check, 16)) is None
    finally:
        torch.set_default_dtype(torch.float32)


def test_while_a_graph_is_captured_a_failed_check_still_counts(verdict, monkeypatch):
    def failing(device, binary):
        return ["labels is wrong"]

    verdict(failing)
    monkeypatch.setattr(triton_device, "is_capturing", lambda device: True)
    assert "labels is wrong" in verdict(failing)

    backends.warn_once.cache_clear()
    with pytest.warns(RuntimeWarning, match="it is unchecked"):
        assert verdict(failing, "another binary") is None
    monkeypatch.setattr(triton_device, "is_capturing", lambda device: False)
    assert "labels is wrong" in verdict(failing, "another binary")


def test_the_check_runs_the_binary_that_the_call_will_run():
    options = itertools.product(
        (96, 97), (torch.float32, torch.bfloat16), ("lengths", "mask", "full"), (8, 200), (False, True), (False, True)
    )
    for hidden, dtype, layout, draws, sample_logits, extras in options:
        case = Case(
            "", (3,), hidden, 3, draws, 1, layout, dtype, sample_logits=sample_logits, bias=extras, student=extras
        )
        binary = triton_launch.plan_for(case.problem().to(DEVICE)).binary
        assert triton_launch.plan_for(triton_launch.problem_for(binary).to(DEVICE)).binary == binary
