"""Runs every back end that this machine has against the reference."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from tabs_kernels.backends import Comparison
from tabs_kernels.crf import api as crf_api
from tabs_kernels.crf import check as crf_check
from tabs_kernels.vote import cases, check, dispatch

_COST_OF_MISSING = {
    "cpu": "the CPU uses the torch back end, which is several times slower",
    "triton": "a GPU uses the torch back end, which takes many launches and waits for the device",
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


class _Way(NamedTuple):
    """One way to run a back end."""

    variant: str
    device: str = "cpu"
    isa: str | None = None


def checks() -> list[Callable[[], Result]]:
    kernels = {
        "vote": (dispatch.BACKENDS, cases.STANDARD, _compare_vote),
        "crf": (crf_api.BACKENDS, crf_check.STANDARD, _compare_crf),
    }
    planned: list[Callable[[], Result]] = []
    for kernel, (backends, all_cases, compare) in kernels.items():
        for backend in ("torch", "cpu", "triton"):
            module = backends.load(backend)
            ways = f"{module}. So {_COST_OF_MISSING[backend]}." if isinstance(module, str) else _ways(backend)
            if isinstance(ways, str):
                planned.append(partial(Result, kernel, backend, "", missing=ways))
            else:
                planned += [
                    partial(_check, kernel, backend, way.variant, all_cases, partial(compare, module, way))
                    for way in ways
                ]
    return planned


def _ways(backend: str) -> list[_Way] | str:
    gpus = [_Way(torch.cuda.get_device_name(), "cuda")] if torch.cuda.is_available() else []
    if backend == "torch":
        return [_Way("cpu"), *gpus]
    if backend == "cpu":
        from tabs_kernels.native import INSTRUCTION_SETS

        return [_Way(isa, isa=isa) for isa in INSTRUCTION_SETS]
    from tabs_kernels.triton_device import INTERPRETED

    unchecked = (
        "Triton is installed and a GPU would use it, but there is none. Set TRITON_INTERPRET=1 to check it here."
    )
    return [_Way("interpreter")] if INTERPRETED else gpus or unchecked


def _bound(function: Any, way: _Way) -> Any:
    return partial(function, isa=way.isa) if way.isa else function


def _compare_vote(module: Any, way: _Way, case: Any) -> Comparison:
    problem = case.problem()
    return check.compare(problem, _bound(module.run, way)(problem.to(way.device)))


def _compare_crf(module: Any, way: _Way, case: Any) -> Comparison:
    return crf_check.compare(case, _bound(module.forward_backward, way), _bound(module.viterbi, way), way.device)


def _check(
    kernel: str, backend: str, variant: str, all_cases: Sequence[Any], compare: Callable[[Any], Comparison]
) -> Result:
    found = {}
    for case in all_cases:
        try:
            # The interpreter is NumPy, and some cases are about NaN.
            with np.errstate(all="ignore"), torch.device("cpu"):
                found[case.name] = compare(case)
        except Exception as error:  # a crash is a finding, and the other back ends still need their turn
            found[case.name] = Comparison(0, 0, [f"{type(error).__name__}: {error}"])
    faults = tuple(f"{name}: {fault}" for name, comparison in found.items() for fault in comparison.faults)
    tokens, ties = sum(c.tokens for c in found.values()), sum(c.near_ties for c in found.values())
    return Result(kernel, backend, variant, len(found), tokens, ties, faults)
