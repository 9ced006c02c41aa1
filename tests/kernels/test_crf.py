"""The CRF kernels against the reference. `make gpu-check` runs this file too."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import tabs
from tabs_kernels.crf import api, check
from tests.kernels.backends import GPU, HAS_CPU_KERNEL, TRITON_DEVICE, TRITON_MARKS, needs_triton


def ways():
    listed = [pytest.param("torch", {}, id="torch"), pytest.param("triton", {}, id="triton", marks=TRITON_MARKS)]
    if HAS_CPU_KERNEL:
        from tabs_kernels.native import INSTRUCTION_SETS

        listed += [pytest.param("cpu", {"isa": isa}, id=isa) for isa in INSTRUCTION_SETS]
    return listed


def faults(backend, options, case):
    module = api.BACKENDS.load(backend)
    functions = (partial(function, **options) for function in (module.forward_backward, module.viterbi))
    with np.errstate(all="ignore"):
        return check.compare(case, *functions, TRITON_DEVICE if backend == "triton" else "cpu").faults


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "options"), ways())
@pytest.mark.parametrize(
    "case", [*check.STANDARD, check.Case("no sentence", ()), check.Case("no token", (0, 0))], ids=lambda case: case.name
)
def test_matches_the_reference(backend, options, case):
    assert faults(backend, options, case) == []


@pytest.fixture(scope="module")
def remembering_reference():
    """Its loops take seconds on a long sentence, and each back end asks it the same."""
    answers = {}

    def remembered(function):
        def call(*arguments):
            key = (
                function,
                *(part.numpy().tobytes() if torch.is_tensor(part) else part for part in tree_leaves(arguments)),
            )
            return answers[key] if key in answers else answers.setdefault(key, function(*arguments))

        return call

    functions = vars(check.reference)
    return SimpleNamespace(
        **functions | {name: remembered(functions[name]) for name in ("forward_backward", "viterbi")}
    )


@pytest.mark.parametrize(("backend", "options"), ways())
@pytest.mark.slow
def test_10000_tokens(backend, options, remembering_reference, monkeypatch):
    monkeypatch.setattr(check, "reference", remembering_reference)
    if backend == "triton" and not GPU:
        pytest.skip("the interpreter would take minutes")
    assert faults(backend, options, check.Case("", lengths=(10_000,), tags=5, scale=8, holes=False)) == []


def test_the_comparison_sees_wrong_transitions():
    reference = api.BACKENDS.load("reference")

    def transposed(function):
        return lambda potentials, *rest: function(potentials._replace(transitions=potentials.transitions.T), *rest)

    found = check.compare(
        check.Case("", forbidden=0), transposed(reference.forward_backward), transposed(reference.viterbi)
    )
    assert {fault.split()[0] for fault in found.faults} == {"value", "per_position", "per_transition", "a"}


@needs_triton
def test_triton_is_one_launch_for_each_pass(monkeypatch):
    module, launches = api.BACKENDS.load("triton"), []
    potentials, path, _ = check.Case("").build()
    crf, emissions = (
        tabs.CRF(9, backend="triton").to(TRITON_DEVICE),
        potentials.emissions.to(TRITON_DEVICE).requires_grad_(),
    )
    monkeypatch.setattr(module, "self_check", lambda *_: [])
    monkeypatch.setattr(type(module.sum_kernel), "run", lambda kernel, *_, **__: launches.append(kernel))
    crf.loss(emissions, path.to(TRITON_DEVICE)).backward()
    crf.decode(emissions, potentials.mask.to(TRITON_DEVICE))
    assert launches == [module.sum_kernel, module.viterbi_kernel]


@needs_triton
@pytest.mark.slow
def test_repeated_triton_runs_agree():
    module = api.BACKENDS.load("triton")
    potentials, path, _ = check.Case("", lengths=(30, 7) * 500 if GPU else (3, 2), tags=45).build()
    potentials, path = potentials.to(TRITON_DEVICE), path.to(TRITON_DEVICE)
    with np.errstate(all="ignore"):
        runs = [
            (*module.forward_backward(potentials, path, True), module.viterbi(potentials, None, None))
            for _ in range(50 if GPU else 2)
        ]
    assert all(all(map(torch.equal, run, runs[0])) for run in runs)


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "options"), ways())
def test_many_tags(backend, options):
    case = check.Case("", lengths=(6, 3), tags=300)
    if backend == "triton":
        assert "at most 64 tags" in api.BACKENDS.load(backend).obstacle(case.build()[0])
    else:
        assert faults(backend, options, case) == []


@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_a_second_derivative_raises(reduction):
    scores, crf = torch.randn(2, 5, 3, requires_grad=True), tabs.CRF(3)
    loss = crf.loss(scores.tanh(), torch.zeros(2, 5).long(), reduction=reduction).sum()
    (slope,) = torch.autograd.grad(loss, scores, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(slope.square().sum(), scores)
