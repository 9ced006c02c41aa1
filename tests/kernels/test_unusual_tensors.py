"""Tensors that have no address of their own, and defaults that a user may have changed."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map_only

import tabs
from tabs_kernels import verification
from tabs_kernels.tensors import sent_to
from tabs_kernels.vote import dispatch, known_calls
from tabs_kernels.vote.cases import Case
from tests.kernels.backends import ALL, TRITON_DEVICE, needs_cpu_kernel, public_call


class Labelled(torch.Tensor):
    pass


class Wrapped(torch.Tensor):
    """As a quantised or an asynchronous tensor is: its address is null."""

    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)

    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        result = function(*tree_map_only(cls, lambda wrapped: wrapped.inner, args), **(kwargs or {}))
        return cls(result) if function.is_view else result


def problem_on(backend, **options):
    problem = Case("", (5, 9), hidden=16, **options).problem()
    return problem.to(TRITON_DEVICE if backend == "triton" else "cpu")


def freed(tensor):
    tensor = tensor.clone()
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.slow
@pytest.mark.parametrize("backend", ALL)
@pytest.mark.parametrize("layout", ["mask", "lengths", "offsets"])
@pytest.mark.parametrize("wrap", [Wrapped, lambda tensor: tensor.as_subclass(Labelled)], ids=["wrapped", "labelled"])
def test_a_subclass_votes_as_its_values_do(backend, layout, wrap):
    problem = problem_on(backend, layout=layout)
    wrapped = type(problem)._make(wrap(field) if torch.is_tensor(field) else field for field in problem)
    assert all(map(torch.equal, public_call(wrapped, backend=backend), public_call(problem, backend=backend)))


@pytest.mark.parametrize("name", ["features", "mu", "rho", "student_labels", "mask", "bias_mu", "bias_rho"])
def test_a_tensor_without_values_is_refused_by_name(name):
    problem = problem_on("cpu", layout="mask")
    value = getattr(problem, name)
    with pytest.raises(TypeError, match=f"{name} is a FakeTensor, whose values cannot be read"):
        public_call(problem._replace(**{name: FakeTensorMode().from_tensor(value)}), backend="auto")
    with pytest.raises(ValueError, match=f"{name} has shape .* but no memory"):
        public_call(problem._replace(**{name: freed(value)}), backend="auto")


@needs_cpu_kernel
def test_the_crf_takes_a_subclass_and_refuses_what_has_no_values():
    crf, emissions = tabs.CRF(3, backend="cpu"), torch.randn(2, 4, 3, generator=torch.Generator().manual_seed(0))
    for operation in (crf.decode, crf.marginals, crf.log_partition):
        assert torch.equal(operation(Wrapped(emissions)), operation(emissions))
        with pytest.raises(ValueError, match="has no memory"):
            operation(freed(emissions))
    crf.transitions = torch.nn.Parameter(FakeTensorMode().from_tensor(torch.zeros(3, 3)))
    with pytest.raises(TypeError, match="transitions is a FakeTensor"):
        crf.decode(emissions)


def test_the_torch_back_end_votes_under_torch_func(monkeypatch):
    problem = problem_on("torch", layout="full")
    monkeypatch.setattr(known_calls, "_launches", {"another call": None})

    def weighted(features):
        votes = public_call(problem._replace(features=features), backend="torch")
        return (votes.token_frequency * features[..., 0]).sum()

    wanted = public_call(problem, backend="torch").token_frequency
    assert torch.equal(torch.func.grad(weighted)(problem.features)[..., 0], wanted)


@pytest.fixture
def odd_defaults():
    torch.set_default_dtype(torch.float64)
    yield torch.device("meta")
    torch.set_default_dtype(torch.float32)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ALL)
def test_the_default_type_and_device_change_no_vote(backend, request):
    problem = problem_on(backend)
    wanted, device = public_call(problem, backend=backend), problem.features.device
    with request.getfixturevalue("odd_defaults"):
        found = public_call(problem._replace(lengths=[5, 9]), backend=backend)
        assert dispatch.backend_for(backend, device) == backend
    assert [field.dtype for field in found] == [field.dtype for field in wanted]
    assert all(map(torch.equal, found, wanted))


@pytest.mark.slow
def test_the_default_type_and_device_fail_no_verification(odd_defaults):
    with odd_defaults:
        results = [check() for check in verification.checks() if check.args[1] == "torch"]
    assert {(result.kernel, result.faults) for result in results} == {("vote", ()), ("crf", ())}


@pytest.mark.parametrize(("device", "queued"), [("cuda", True), ("mps", False), ("xpu", False), ("cpu", False)])
def test_only_a_copy_to_cuda_is_left_under_way(device, queued):
    class Source:
        def to(self, device, non_blocking):
            return non_blocking

    assert sent_to(Source(), torch.device(device)) is queued
