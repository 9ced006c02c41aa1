"""Chooses a back end, and says why one cannot run."""

import functools
import importlib
import warnings
from typing import Protocol, cast

import torch

from tabs_kernels.vote.problem import Problem, Votes

# Imported on first use, so that Triton is loaded only by those who need it.
BACKENDS = {
    "reference": "tabs_kernels.vote.reference",
    "torch": "tabs_kernels.vote.plain_torch",
    "cpu": "tabs_kernels.vote.cpu",
    "triton": "tabs_kernels.vote.triton_launch",
}
_FASTEST = {"cpu": "cpu", "cuda": "triton"}


class Backend(Protocol):
    def obstacle(self, problem: Problem) -> str | None:
        """Why this back end cannot take the problem, if it cannot."""

    def run(self, problem: Problem) -> Votes: ...


def check_name(name: str) -> None:
    if name != "auto" and name not in BACKENDS:
        raise ValueError(f"backend must be one of auto, {', '.join(BACKENDS)}; got {name!r}")


@functools.cache
def load(name: str) -> Backend | str:
    """The back end, or why it is missing."""
    try:
        return cast(Backend, importlib.import_module(BACKENDS[name]))
    except ImportError as error:
        return str(error)


def obstacle(name: str, problem: Problem) -> str | None:
    backend = load(name)
    return backend if isinstance(backend, str) else backend.obstacle(problem)


def resolve(name: str, problem: Problem) -> str:
    """The name of the back end that will run."""
    wanted = _FASTEST.get(problem.features.device.type, "torch") if name == "auto" else name
    reason = obstacle(wanted, problem)
    if reason is None:
        return wanted
    if name != "auto":
        raise RuntimeError(f"the {name} back end cannot run: {reason}")
    _warn_once(f"tabs: using the slower torch back end, since the {wanted} back end cannot run: {reason}")
    return "torch"


def backend_for(name: str, device: torch.device) -> str:
    """The back end that float32 features on this device would get. Raises if a named one cannot run."""
    check_name(name)
    weights = torch.zeros(2, 16, device=device)
    probe = Problem(weights[None], weights, weights, None, None, None, None, None, None, 32, 1.0, 0, False, True)
    return resolve(name, probe)


def run(problem: Problem, name: str, validate: bool) -> Votes:
    problem = _with_checked_boundaries(problem, validate)
    return cast(Backend, load(resolve(name, problem))).run(problem)


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=5)


def _with_checked_boundaries(problem: Problem, validate: bool) -> Problem:
    """Values on the host are always checked; reading those on a device would make the host wait."""
    name, given = ("lengths", problem.lengths) if problem.offsets is None else ("offsets", problem.offsets)
    if given is None:
        return problem
    if validate or given.is_cpu:
        tokens = problem.features.shape[0]
        lengths = problem.voting_lengths().cpu().numpy()
        if name == "offsets" and int(given[0]) != 0:
            raise ValueError(f"offsets must start at 0, got {int(given[0])}")
        if lengths.min(initial=0) < 0:
            raise ValueError(f"{name} gives sentence {lengths.argmin()} the negative length {lengths.min()}")
        if lengths.max(initial=0) > tokens or lengths.sum() != tokens:
            raise ValueError(f"{name} covers {sum(lengths.tolist())} tokens, but features has {tokens}")
    if given.device == problem.features.device:
        return problem
    moved = given.to(problem.features.device, non_blocking=True)
    return problem._replace(lengths=moved) if name == "lengths" else problem._replace(offsets=moved)
