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

TRITON_DEVICE = "cuda" if GPU else "cpu"
FAST = ["torch", pytest.param("cpu", marks=needs_cpu_kernel), pytest.param("triton", marks=needs_triton)]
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


def run_triton(problem, design=None, config=None):
    from tabs_kernels.vote import triton_launch

    design = "logits" if problem.sample_logits else design
    with np.errstate(all="ignore"):
        return triton_launch.run(problem.to(TRITON_DEVICE), config or triton_launch.choose_config(problem, design))


def host_runners():
    runners = [pytest.param(plain_torch.run, id="torch")]
    if HAS_CPU_KERNEL:
        from tabs_kernels import native
        from tabs_kernels.vote import cpu

        runners += [pytest.param(partial(cpu.run, isa=isa), id=isa) for isa in native.INSTRUCTION_SETS]
    return runners


def triton_runners():
    return [pytest.param(partial(run_triton, design=name), id=name, marks=needs_triton) for name in ("redraw", "bank")]
