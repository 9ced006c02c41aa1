"""Adds up the time that some work takes, on the host or on a GPU."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch


class Stopwatch:
    """A GPU runs behind the host, so there the work is timed by events, which are read once they have passed."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock, self._seconds = clock, 0.0
        self._spans: deque[tuple[torch.cuda.Event, torch.cuda.Event]] = deque()

    @property
    def seconds(self) -> float:
        """Waits for the work that the GPU has yet to do."""
        for _, end in self._spans:
            end.synchronize()
        return self._seconds + sum(start.elapsed_time(end) for start, end in self._spans) / 1000

    @seconds.setter
    def seconds(self, seconds: float) -> None:
        self._seconds = seconds
        self._spans.clear()

    def running(self, device: torch.device, counted: bool = True) -> AbstractContextManager[None]:
        if not counted:
            return nullcontext()
        return self._on_gpu(device) if device.type == "cuda" else self._on_host()

    @contextmanager
    def _on_host(self) -> Iterator[None]:
        start = self._clock()
        try:
            yield
        finally:
            self._seconds += self._clock() - start

    @contextmanager
    def _on_gpu(self, device: torch.device) -> Iterator[None]:
        while self._spans and self._spans[0][1].query():
            start, end = self._spans.popleft()
            self._seconds += start.elapsed_time(end) / 1000
        stream = torch.cuda.current_stream(device)
        start = stream.record_event(torch.cuda.Event(enable_timing=True))
        try:
            yield
        finally:
            self._spans.append((start, stream.record_event(torch.cuda.Event(enable_timing=True))))
