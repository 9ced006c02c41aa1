"""What one run of the benchmarks times."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tabs.benchmarks.workloads import Workload
from tabs_kernels.vote.dispatch import backend_for


@dataclass(frozen=True, eq=False)
class Plan:
    device: torch.device
    workloads: tuple[Workload, ...]
    compiled: tuple[Workload, ...] = ()  # those on which rivals get torch.compile too, which takes long
    crf_tags: tuple[int, ...] = ()
    crf_lengths: Tensor | None = None  # of the sentences that the CRF's batches are made from; else made up
    seconds: float = 0.6  # for each contender
    rehearsal: bool = False  # runs a GPU's rivals on a CPU: proves that the code runs, and measures nothing

    @property
    def kernel(self) -> str:
        """Our back end. Never Triton on a CPU: that would time the interpreter."""
        return backend_for("auto", self.device)
