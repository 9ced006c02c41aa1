"""Timing and peak memory, the same way for every contender."""

import ctypes
import functools
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from tabs.benchmarks.workloads import Plan

_CYCLES_A_SECOND = 3e9  # more than any GPU's clock, so that a wait is never too short
_APART_ROUNDS = 15  # for the median of the host's time, and for that of the device's
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 2000  # a median needs three, and gains nothing from thousands


def time_it(benchmark: Any, plan: Plan, function: Callable[[], Any], **labels: object) -> Any:
    """Calls `function` for the plan's time, and saves `labels` with its result. Returns what the last call gave."""
    on_gpu, first_seconds = plan.device.type == "cuda", []

    def finished() -> Any:
        result = function()
        wait_for(plan.device)
        return result

    def warm_up() -> None:
        start = time.perf_counter()
        finished()
        first_seconds.append(time.perf_counter() - start)

    def cold() -> None:
        if on_gpu:
            _flush_cache()
            torch.cuda.synchronize()

    with torch.no_grad():
        warm_up()
        benchmark.extra_info.update(labels, peak_bytes=_peak_bytes(warm_up, plan.device))
        if min(first_seconds) < plan.seconds / 10:  # the measurement gave the freed memory back to the system
            warm_up()
        rounds = max(_FEWEST_ROUNDS, min(_MOST_ROUNDS, int(plan.seconds / min(first_seconds))))
        result = benchmark.pedantic(finished, setup=cold, rounds=rounds)
        if on_gpu:
            benchmark.extra_info.update(_host_and_device(function))
    return result


def wait_for(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize()


def _host_and_device(function: Callable[[], object]) -> dict[str, float]:
    """The host's time is until the call returns. For the device's, the GPU waits until every launch is queued."""
    host, device = [], []
    for _ in range(_APART_ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        function()
        host.append(time.perf_counter() - start)
    for _ in range(_APART_ROUNDS):
        begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        _flush_cache()
        torch.cuda._sleep(int(_CYCLES_A_SECOND * (statistics.median(host) + 2e-4)))
        begin.record()
        function()
        end.record()
        end.synchronize()
        device.append(begin.elapsed_time(end))
    return {"host_ms": 1000 * statistics.median(host), "device_ms": statistics.median(device)}


def _flush_cache() -> None:
    """It reads, since a write would leave dirty cache lines for the timed call to write back."""
    _larger_than_the_cache().sum()


@functools.cache
def _larger_than_the_cache() -> torch.Tensor:
    return torch.ones(torch.cuda.get_device_properties().L2_cache_size, device="cuda")  # four times its bytes


def _peak_bytes(function: Callable[[], object], device: torch.device) -> int | None:
    """The most memory that one call adds, its results included. On a CPU it is resident memory, so C's counts too."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - before
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or freed pages would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except (OSError, AttributeError):  # not Linux with glibc
        return None
    before = _status_bytes("VmRSS")
    function()
    return max(0, _status_bytes("VmHWM") - before)


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])
