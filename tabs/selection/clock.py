"""The time that counts as training."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from tabs.selection.distributed import World


class Clock:
    """With a `world`, all its processes read the same time. They must where the learning rate follows a budget."""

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
        """The seconds since the start or the last lap."""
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
