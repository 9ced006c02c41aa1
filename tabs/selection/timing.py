"""Measures the time that counts as training, and the part of it that selection takes."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from tabs.selection.distributed import World


class Clock:
    """All processes of the `world` read the same time, as they must where the learning rate follows a budget."""

    def __init__(self, now: Callable[[], float], world: World) -> None:
        self.now, self._world = now, world
        self._since: float | None = None

    @property
    def running(self) -> bool:
        return self._since is not None

    def start(self, seconds_ago: float = 0.0) -> None:
        self._since = self.now() - seconds_ago

    def stop(self) -> None:
        self._since = None

    def lap(self) -> float:
        """Returns the seconds since the start or the last lap."""
        assert self._since is not None
        now = self.now()
        passed, self._since = now - self._since, now
        return float(self._world.max(torch.tensor(passed, dtype=torch.float64))) if self._world.size > 1 else passed

    @contextmanager
    def paused(self) -> Iterator[None]:
        began = self.now()
        yield
        if self._since is not None:
            self._since += self.now() - began


class Stopwatch:
    """Adds up the time of some work. A GPU runs behind the host, so there it records events and reads them later."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock, self._seconds = clock, 0.0
        self._spans: deque[tuple[torch.cuda.Event, torch.cuda.Event]] = deque()

    @property
    def seconds(self) -> float:
        """Reading this waits for the work that the GPU has yet to do."""
        for _, end in self._spans:
            end.synchronize()
        return self._seconds + sum(start.elapsed_time(end) for start, end in self._spans) / 1000

    @seconds.setter
    def seconds(self, seconds: float) -> None:
        self._seconds = seconds
        self._spans.clear()

    @contextmanager
    def running(self, device: torch.device, counted: bool = True) -> Iterator[None]:
        if not counted:
            yield
        elif device.type != "cuda":
            began = self._clock()
            yield
            self._seconds += self._clock() - began
        else:
            while self._spans and self._spans[0][1].query():
                start, end = self._spans.popleft()
                self._seconds += start.elapsed_time(end) / 1000
            stream = torch.cuda.current_stream(device)
            start = stream.record_event(torch.cuda.Event(enable_timing=True))
            yield
            self._spans.append((start, stream.record_event(torch.cuda.Event(enable_timing=True))))
