"""Runs every back end that this machine has against the reference."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from tabs_kernels.vote import cases, check, dispatch, plain_torch
from tabs_kernels.vote.problem import Problem, Votes

_COST_OF_MISSING = {
    "cpu": "votes on the CPU use the torch back end, which is several times slower",
    "triton": "votes on a GPU use the torch back end, which takes many launches and waits for the device",
}


class Result(NamedTuple):
    kernel: str
    backend: str
    variant: str
    cases: int = 0
    tokens: int = 0
    near_ties: int = 0
    faults: tuple[str, ...] = ()
    missing: str = ""

    @property
    def status(self) -> str:
        return "missing" if self.missing else "MISMATCH" if self.faults else "ok"


def checks() -> list[Callable[[], Result]]:
    gpus = [torch.device("cuda")] if torch.cuda.is_available() else []
    planned: list[Callable[[], Result]] = [
        partial(_check_vote, "torch", str(device), device, plain_torch.run) for device in [torch.device("cpu"), *gpus]
    ]
    for backend, plan in (("cpu", _cpu_checks), ("triton", _triton_checks)):
        loaded = dispatch.load(backend)
        planned += [partial(_missing, backend, loaded)] if isinstance(loaded, str) else plan()
    return planned


def _missing(backend: str, reason: str) -> Result:
    return Result("vote", backend, "", missing=f"{reason}. So {_COST_OF_MISSING[backend]}.")


def _cpu_checks() -> list[Callable[[], Result]]:
    from tabs_kernels.vote import cpu

    return [partial(_check_vote, "cpu", isa, "cpu", partial(cpu.run, isa=isa)) for isa in cpu.INSTRUCTION_SETS]


def _triton_checks() -> list[Callable[[], Result]]:
    from tabs_kernels.vote import triton_launch

    if triton_launch.INTERPRETED:
        return [partial(_check_vote, "triton", "interpreter", "cpu", triton_launch.run)]
    if torch.cuda.is_available():
        return [partial(_check_vote, "triton", torch.cuda.get_device_name(), "cuda", triton_launch.run)]
    return [partial(_missing, "triton", "there is no GPU, and Triton was imported without TRITON_INTERPRET=1")]


def _check_vote(backend: str, variant: str, device: torch.device | str, run: Callable[[Problem], Votes]) -> Result:
    def compare(case: cases.Case) -> check.Comparison:
        problem = case.problem()
        try:
            with np.errstate(all="ignore"):  # the interpreter is NumPy, and one case is about NaN
                votes = run(problem.to(device))
        except Exception as error:  # a crash is a finding, and the other back ends still need their turn
            return check.Comparison(0, 0, [f"{type(error).__name__}: {error}"])
        return check.compare(problem, votes)

    return _result("vote", backend, variant, ((case.name, compare(case)) for case in cases.STANDARD))


def _result(kernel: str, backend: str, variant: str, named: Iterable[tuple[str, check.Comparison]]) -> Result:
    found = dict(named)
    faults = tuple(f"{name}: {fault}" for name, comparison in found.items() for fault in comparison.faults)
    tokens, ties = sum(c.tokens for c in found.values()), sum(c.near_ties for c in found.values())
    return Result(kernel, backend, variant, len(found), tokens, ties, faults)
