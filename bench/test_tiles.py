"""Checks and times other tiles of the Triton vote beside the shipped one, on the headline workloads."""

import itertools
from typing import Any

import pytest

from tabs.benchmarks.timing import time_it
from tabs.benchmarks.workloads import Plan, inputs
from tabs_kernels.vote.problem import Problem

CHANGES = [
    {},
    *({"stages": stages} for stages in (2, 4, 6)),
    *({"hidden": hidden} for hidden in (16, 64)),
    *({"unsure": unsure} for unsure in (16, 64)),
    *({"classes": classes} for classes in (1, 2, 8)),
    {"tokens": 64},
    {"looks": 512},
    {"tokens": 64, "warps": 4, "classes": 2, "programs": 2},
    {"tokens": 64, "warps": 4, "classes": 2, "unsure": 16, "programs": 3},
    {"tokens": 64, "warps": 4, "classes": 2, "unsure": 16, "programs": 2, "stages": 5},
    {"tokens": 64, "warps": 4, "classes": 2, "hidden": 64, "programs": 2},
    {"classes": 16, "unsure": 16},
]
_FEW_BLOCKS = {"classes": 16, "hidden": 64, "warps": 256, "looks": 1}  # the interpreter's time goes by the block


@pytest.mark.parametrize("size", [0, -1], ids=["large", "small"])
@pytest.mark.parametrize("change", CHANGES, ids=lambda change: str(change or "shipped"))
def test_tile(benchmark: Any, plan: Plan, change: dict[str, int], size: int) -> None:
    if plan.device.type != "cuda" and not plan.rehearsal:
        pytest.skip("the tiles of the Triton vote, which need a GPU")
    from tabs_kernels.vote import triton_config, triton_launch

    workload = [each for each in plan.workloads if each.name.startswith("headline")][size]
    x, seeds = inputs(workload, plan.device), itertools.count(1)
    tensors = (x.features, x.mu, x.rho, x.student_labels, None, x.offsets, None, x.bias_mu, x.bias_rho)
    problem = Problem(*tensors, x.draws, 1.0, 0, False, True)
    tile = triton_config.TILES["cached"][0]._replace(**_FEW_BLOCKS | change if plan.rehearsal else change)
    binary = triton_launch.plan_for(problem).binary._replace(tile=tile)
    tiled = triton_launch.plan_of(binary, x.features.device, problem.classes, problem.hidden)
    assert not triton_launch.self_check(x.features.device, tiled.binary)
    launch = triton_launch.Launch(problem, tiled)
    contender = f"tabs triton, {change}" if change else "tabs triton"
    labels = {"workload": f"tiles, {workload.name}", "contender": contender, **x.shape}
    time_it(benchmark, plan, lambda: launch(problem.tensors, next(seeds)), **labels)
