"""The processes of a torch.distributed run, or just this one, and the random numbers that they all share."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed

Item = TypeVar("Item")


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> "World":
        if distributed.is_available() and distributed.is_initialized():
            return cls(distributed.get_rank(), distributed.get_world_size())
        return cls()

    def sum(self, values: Tensor) -> Tensor:
        return self._reduce(values, "SUM")

    def max(self, values: Tensor) -> Tensor:
        return self._reduce(values, "MAX")

    def gather(self, value: Any) -> list[Any]:
        """Returns every process's value, in the order of their ranks."""
        gathered = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(gathered, value)
        return gathered

    def from_first(self, value: Any) -> Any:
        shared = [value]
        if self.size > 1:
            distributed.broadcast_object_list(shared, src=0)
        return shared[0]

    def own_part(self, batches: Sequence[Item]) -> list[Item]:
        """Deals batches to the processes in turn. The first may be dealt again, since unequal counts would hang."""
        dealt_again = islice(cycle(batches), -len(batches) % self.size)
        return [*batches, *dealt_again][self.rank :: self.size]

    def wait_for_all(self) -> None:
        if self.size > 1:
            distributed.barrier()

    def _reduce(self, values: Tensor, operation: str) -> Tensor:
        if self.size == 1:
            return values
        shared = values.to(_served_device(values.device), copy=True)
        distributed.all_reduce(shared, getattr(distributed.ReduceOp, operation))
        return shared.to(values.device)


@dataclass(frozen=True)
class Streams:
    """Random streams that follow from the seed and a purpose, so that torch's global stream stays untouched."""

    seed: int

    def seed_for(self, *purpose: int) -> int:
        return int(np.random.SeedSequence([self.seed, *purpose]).generate_state(1, np.uint64)[0] >> np.uint64(1))

    def generator(self, *purpose: int) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed_for(*purpose))


def _served_device(wanted: torch.device) -> torch.device:
    """NCCL takes no CPU tensor. A group's name does not show that it has only NCCL, but its configuration does."""
    kinds = [pair.split(":")[0] for pair in distributed.get_backend_config().split(",")]  # "cpu:gloo,cuda:nccl"
    return wanted if wanted.type in kinds else torch.device(kinds[0])
