"""Times other tiles of the Triton vote beside the shipped one, and prints a table row as each ends.

With a number, it only compiles and checks that tile. The sweep has each done so, since a new binary might hang.
"""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from bench.markdown import markdown_table
from bench.workloads import DEVICE, ON_GPU, REHEARSAL, headline
from tabs.benchmarks.results import figure
from tabs.benchmarks.timing import host_and_device
from tabs.benchmarks.workloads import Workload, inputs
from tabs_kernels.vote import triton_launch
from tabs_kernels.vote.problem import Problem
from tabs_kernels.vote.triton_config import TILES, Tile

SHIPPED = TILES["cached"][0]
if REHEARSAL:  # the interpreter pays for each block
    SHIPPED = SHIPPED._replace(classes=16, hidden=64, warps=256, looks=1)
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
][: 1 if REHEARSAL else None]
WORKLOADS = headline() + (
    []
    if REHEARSAL
    else [Workload("worst case", unsure=1.0, rho=0.0), Workload("all settled", tokens=46_000, unsure=0.0, rho=-6.0)]
)
_SECONDS_TO_CHECK = 45


def plan(tile: Tile, problem: Problem) -> triton_launch.Plan:
    binary = triton_launch.plan_for(problem).binary._replace(tile=tile)
    return triton_launch.plan_of(binary, problem.features.device, problem.classes, problem.hidden)


def check(number: int) -> str:
    small = inputs(Workload("", tokens=16), DEVICE).problem(0)
    binary = plan(SHIPPED._replace(**CHANGES[number]), small).binary
    return "; ".join(triton_launch.self_check(small.features.device, binary))


def fault(number: int) -> str:
    command = [sys.executable, "-m", "bench.sweep", str(number)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS_TO_CHECK)
    except subprocess.TimeoutExpired:
        return "out of time"
    return (done.stderr.strip() or "killed").splitlines()[-1] if done.returncode else ""


def device_ms(tile: Tile, problem: Problem) -> str:
    launch, seeds = triton_launch.Launch(problem, plan(tile, problem)), itertools.count(1)
    launch(problem.tensors, 0)
    if not ON_GPU:
        return "not timed"
    return figure(host_and_device(lambda: launch(problem.tensors, next(seeds)))["device_ms"])


def sweep() -> str:
    """Returns the shipped tile's fault."""
    problems = [inputs(workload, DEVICE).problem(0) for workload in WORKLOADS]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        faults = list(pool.map(fault, range(len(CHANGES))))
    print(markdown_table([f"Change to {SHIPPED}", *(f"{workload.name}, device ms" for workload in WORKLOADS)], []))
    for change, found in zip(CHANGES, faults, strict=True):
        times = [found or device_ms(SHIPPED._replace(**change), problem) for problem in problems]
        print(f"| {change or 'none'} | {' | '.join(times)} |", flush=True)
    return faults[0]


if __name__ == "__main__":
    sys.exit((check(int(sys.argv[1])) if sys.argv[1:] else sweep()) or None)
