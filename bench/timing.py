"""Timing and peak memory, the same way for every contender."""

import ctypes
import re
import time
from collections.abc import Callable
from pathlib import Path

import torch

from bench.workloads import DEVICE, REHEARSAL

_SECONDS_EACH = 0.0 if REHEARSAL else 0.25 if DEVICE.type == "cuda" else 0.6


def time_it(benchmark, function: Callable[[], object], **labels: object) -> None:
    """Rounds of one call each, for a fixed time but at least five. Reports use the median."""

    def finished() -> None:
        function()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()

    with torch.no_grad():
        finished()
        start = time.perf_counter()
        finished()
        rounds = max(5, min(2000, int(_SECONDS_EACH / (time.perf_counter() - start))))
        benchmark.pedantic(finished, rounds=rounds)
        benchmark.extra_info.update(labels, peak_bytes=peak_bytes(finished))


def peak_bytes(function: Callable[[], object]) -> int | None:
    """The most memory that one call adds, its results included. On a CPU it is resident memory, so C's counts too."""
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - before
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or freed pages would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except OSError:
        return None
    before = _status_bytes("VmRSS")
    function()
    return max(0, _status_bytes("VmHWM") - before)


def _status_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])
