"""The ways to run a vote on this machine, as pytest parameters."""

from functools import partial

import numpy as np
import pytest
import torch

import tabs
from tabs_kernels.vote import dispatch, plain_torch

GPU = torch.cuda.is_available()
HAS_CPU_KERNEL = not isinstance(dispatch.BACKENDS.load("cpu"), str)
HAS_TRITON = not isinstance(dispatch.BACKENDS.load("triton"), str)
needs_cpu_kernel = pytest.mark.skipif(not HAS_CPU_KERNEL, reason="the C extension is not built")
needs_triton = pytest.mark.skipif(not HAS_TRITON, reason="Triton is not installed")
needs_gpu = pytest.mark.skipif(not GPU, reason="there is no GPU")

TRITON_MARKS = [needs_triton, pytest.mark.slow]  # without a GPU, the interpreter is
TRITON_DEVICE = "cuda" if GPU else "cpu"
FAST = ["torch", pytest.param("cpu", marks=needs_cpu_kernel), pytest.param("triton", marks=TRITON_MARKS)]
ALL = ["reference", *FAST]


def vote_on(backend, *arguments, **options):
    """tabs.vote with CPU tensors in and out, wherever the back end runs."""

    def moved(value):
        return value.to(TRITON_DEVICE) if backend == "triton" and isinstance(value, torch.Tensor) else value

    with np.errstate(all="ignore"):
        votes = tabs.vote(
            *map(moved, arguments), **{name: moved(value) for name, value in options.items()}, backend=backend
        )
    return tabs.Votes(*(field.cpu() for field in votes))


def public_call(problem, **options):
    return tabs.vote(
        *problem[:5],
        mask=problem.mask,
        offsets=problem.offsets,
        bias_mu=problem.bias_mu,
        bias_rho=problem.bias_rho,
        n_samples=problem.n_samples,
        seed=problem.seed % 2**64,
        sampling="logits" if problem.sample_logits else "weights",
        **{"backend": "triton"} | options,
    )


def run_triton(problem, source="cached", tile=None, **changes):
    """With the tile that a user would get, or the one given. `changes` are to the plan."""
    from tabs_kernels.vote import triton_launch

    problem = problem.to(TRITON_DEVICE)
    binary = triton_launch.plan_for(problem).binary
    binary = binary._replace(source="logits" if problem.sample_logits else source, tile=tile or binary.tile)
    plan = triton_launch.plan_of(binary, problem.features.device, problem.classes, problem.hidden)
    with np.errstate(all="ignore"):
        return triton_launch.run(problem, plan._replace(**changes))


def host_runners():
    runners = [pytest.param(plain_torch.run, id="torch")]
    if HAS_CPU_KERNEL:
        from tabs_kernels import native
        from tabs_kernels.vote import cpu

        runners += [pytest.param(partial(cpu.run, isa=isa), id=isa) for isa in native.INSTRUCTION_SETS]
    return runners


def triton_runners():
    return [
        pytest.param(partial(run_triton, source=name), id=name, marks=TRITON_MARKS) for name in ("cached", "uncached")
    ]
