"""A part of `make gpu-check`'s timings. Usage: python -m bench.gpu_timings headline|others ROWS.jsonl

Each result is added to the file as it passes, since the time may run out.
"""

import json
import sys
from pathlib import Path

import torch

from bench import workloads
from bench.workloads import DEVICE, REHEARSAL
from tabs.benchmarks import runner
from tabs.benchmarks.plan import Plan


def plan_of(part: str) -> Plan:
    seconds = 0 if REHEARSAL else 0.1
    if part == "headline":
        rows = tuple(workloads.headline())
        return Plan(DEVICE, rows, compiled=rows, seconds=seconds, rehearsal=REHEARSAL)
    if REHEARSAL:
        return Plan(DEVICE, (), crf_tags=(3,), crf_lengths=torch.tensor([3, 2]), seconds=seconds)
    return Plan(DEVICE, tuple(workloads.made_up()), crf_tags=(9, 45), seconds=seconds)


if __name__ == "__main__":
    with Path(sys.argv[2]).open("a") as file:
        saved = runner.run(plan_of(sys.argv[1]), on_row=lambda row: print(json.dumps(row), file=file, flush=True))
    print(*(f"skipped: {line}" for line in saved["skipped"]), sep="\n")
    sys.exit("\n".join(saved["failed"]) or None)
