"""Counts the Triton vote's work on the real features, with the shipped tile and as many programs as an H100 gets.

Usage: TRITON_INTERPRET=1 TABS_BENCH_CORPUS=test.txt python -m bench.count_work
"""

import sys
from unittest.mock import patch

import torch

from bench.markdown import markdown_table
from bench.vote_counters import counting
from bench.workloads import CORPUS, TRAINED_MODEL, real_features
from tabs.benchmarks.workloads import Workload, inputs
from tabs_kernels import triton_device
from tabs_kernels.vote import check, triton_launch
from tabs_kernels.vote.problem import Problem
from tabs_kernels.vote.triton_config import TILES

_MULTIPROCESSORS = 132


def table(problem: Problem) -> str:
    tile = TILES["cached"][0]
    binary = triton_launch.plan_for(problem).binary._replace(tile=tile)
    plan = triton_launch.plan_of(binary, problem.features.device, problem.classes, problem.hidden)
    plan, weight_cache = plan._replace(programs=_MULTIPROCESSORS * tile.programs), torch.zeros(plan.cache_words).long()
    rows = []
    # The interpreter runs programs in turn, so only a second launch with the same cache and stamp finds it ready.
    with patch.multiple(triton_launch, _new_weight_cache=lambda *_: weight_cache, _stamps=iter([1, 1])):
        for state in ("unfinished", "ready"):
            with counting() as work:
                votes = triton_launch.run(problem, plan)
            counts = (work.unsure, work.rows, len(work.draws), sum(times > 1 for times in work.draws.values()))
            faults = "; ".join(check.compare(problem, votes).faults) or "none"
            rows.append([state, *(f"{count:,}" for count in counts), f"{work.rows / max(1, work.unsure):.2f}", faults])
    header = [
        "Weight cache",
        "Unsure tokens",
        "Rows in the products",
        "Weights drawn",
        "Drawn twice",
        "Rows ÷ unsure",
        "Faults",
    ]
    title = f"{len(problem.features):,} tokens, in tiles of {plan.options['CONFIG'].BT} unsure ones"
    return f"{title}\n\n{markdown_table(header, rows)}"


if __name__ == "__main__":
    if not (CORPUS and triton_device.INTERPRETED):
        sys.exit(__doc__)
    print(table(inputs(Workload("real", real_features(TRAINED_MODEL), tokens=None), torch.device("cpu")).problem(1)))
