"""The processes of a torch.distributed run, or just this one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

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
        """Every process's value, by rank."""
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
        """Deals them to the processes in turn. Some go round again, since unequal counts would hang the others."""
        turns = math.ceil(len(batches) / self.size) * self.size
        return [batches[turn % len(batches)] for turn in range(self.rank, turns, self.size)]

    def wait_for_all(self) -> None:
        if self.size > 1:
            distributed.barrier()

    def _reduce(self, values: Tensor, operation: str) -> Tensor:
        if self.size == 1:
            return values
        shared = values.to(_served_device(values.device), copy=True)
        distributed.all_reduce(shared, getattr(distributed.ReduceOp, operation))
        return shared.to(values.device)


def _served_device(wanted: torch.device) -> torch.device:
    """NCCL takes no CPU tensor, and a group may have it alone without being named after it."""
    kinds = [pair.split(":")[0] for pair in distributed.get_backend_config().split(",")]  # "cpu:gloo,cuda:nccl"
    return wanted if wanted.type in kinds else torch.device(kinds[0])
