import importlib.metadata
import json
import os
from pathlib import Path

import pytest
import torch


def pytest_benchmark_update_machine_info(config, machine_info):
    if torch.cuda.is_available():
        hardware = f"{torch.cuda.get_device_name()}, Triton {importlib.metadata.version('triton')}"
    else:
        from tabs_kernels import native

        hardware = (
            f"{machine_info['cpu'].get('brand_raw')}, {native.instruction_set()}, {torch.get_num_threads()} threads"
        )
    machine_info["tabs"] = f"{hardware}, torch {torch.__version__}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """pytest-benchmark saves only at the very end, so TABS_BENCH_ROWS gets each result once it has passed."""
    outcome = yield
    if path := os.environ.get("TABS_BENCH_ROWS"):
        benchmark = item.funcargs["benchmark"]
        with Path(path).open("a") as file:
            print(json.dumps({**benchmark.extra_info, "ms": 1000 * benchmark.stats["median"]}), file=file)
    return outcome
