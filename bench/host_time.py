"""The host's part of a call to the Triton vote, with Triton's launch left out. Usage: python -m bench.host_time

Without a GPU, set TRITON_INTERPRET=1: the tensors are then the CPU's, and so is the allocator.
"""

import itertools
import statistics
import timeit
from unittest.mock import patch

import torch

import tabs
from bench.markdown import markdown_table
from bench.workloads import DEVICE, ON_GPU, REHEARSAL
from tabs.benchmarks.results import figure
from tabs.benchmarks.workloads import Workload, inputs
from tabs_kernels.vote import dispatch, known_calls
from tabs_kernels.vote.triton_kernel import vote_kernel

_CALLS, _ROUNDS = (1, 1) if REHEARSAL else (500, 41)


class _Forgetful(dict):
    def __setitem__(self, key: object, value: object) -> None:
        pass


def microseconds(features: torch.Tensor, labels: torch.Tensor, **sentences: object) -> float:
    x, seeds = inputs(Workload("", tokens=1024), DEVICE), itertools.count()

    def call() -> None:
        tabs.vote(
            features, x.mu, x.rho, labels, bias_mu=x.bias_mu, bias_rho=x.bias_rho, seed=next(seeds), backend="triton",
            **sentences,
        )  # fmt: skip

    if ON_GPU:
        call()  # the first use checks the kernel
        known_calls.forget()  # a launch that has run goes past the patch
    with patch.object(type(vote_kernel), "run", lambda *_, **__: None):
        return 1e6 * statistics.median(timeit.repeat(call, number=_CALLS, repeat=_ROUNDS)) / _CALLS


def table() -> str:
    x = inputs(Workload("", tokens=1024), DEVICE)
    padded = x.features.view(32, 32, -1), x.student_labels.view(32, 32)
    packed = x.features, x.student_labels
    times = {
        "mask": microseconds(*padded, mask=padded[1] >= 0),
        "mask of integers": microseconds(*padded, mask=(padded[1] >= 0).long()),
        "lengths in a list": microseconds(*packed, lengths=x.offsets.diff().tolist()),
        "offsets on the host, which are checked": microseconds(*packed, offsets=x.offsets.cpu()),
    }
    # What lies on a GPU is not read, so here it is not read on a CPU either.
    with patch.object(dispatch, "_check_boundaries", lambda tensors, validate: None):
        times["offsets on the device"] = microseconds(*packed, offsets=x.offsets)
        times["lengths on the device"] = microseconds(*packed, lengths=x.offsets.diff())
    with patch.object(known_calls, "_launches", _Forgetful(other=None)):
        times["mask, in a shape not seen before"] = microseconds(*padded, mask=padded[1] >= 0)
    return markdown_table(["Sentences given by", "Host, µs"], [[name, figure(time)] for name, time in times.items()])


if __name__ == "__main__":
    print(table())
