"""Hands a checked problem to its back end."""

import torch

from tabs_kernels.backends import Backends, check_name
from tabs_kernels.tensors import sent_to
from tabs_kernels.vote.problem import Problem, Votes

BACKENDS = Backends("tabs_kernels.vote")


def backend_for(name: str, device: torch.device) -> str:
    """The back end that training on this device would get. Raises if a named one cannot run."""
    check_name(name)
    weights = torch.zeros(2, 16, dtype=torch.float32, device=device)
    labels, bias = weights.new_zeros(1, 2).long(), weights.new_zeros(2)
    tensors = (weights[None], weights, weights, labels, None, None, labels == 0, bias, bias)
    return BACKENDS.resolve(name, device, Problem(*tensors, 32, 1.0, 0, False, True))


def run(problem: Problem, name: str, validate: bool) -> Votes:
    problem = _with_checked_boundaries(problem, validate)
    return BACKENDS.load(BACKENDS.resolve(name, problem.features.device, problem)).run(problem)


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
    moved = sent_to(given, problem.features.device)
    return problem._replace(lengths=moved) if name == "lengths" else problem._replace(offsets=moved)
