"""Hands a problem to its back end."""

from functools import partial
from typing import Any

import torch

from tabs_kernels.backends import Backends, check_name
from tabs_kernels.tensors import sent_to
from tabs_kernels.vote import inputs, known_calls
from tabs_kernels.vote.known_calls import Tensors
from tabs_kernels.vote.problem import Problem, Settings, Votes, problem_of

BACKENDS = Backends("tabs_kernels.vote")


def backend_for(name: str, device: torch.device) -> str:
    """The back end that training on this device would get. Raises if a named one cannot run."""
    check_name(name)
    weights = torch.zeros(2, 16, dtype=torch.float32, device=device)
    labels, bias = weights.new_zeros(1, 2).long(), weights.new_zeros(2)
    tensors = (weights[None], weights, weights, labels, None, None, labels == 0, bias, bias)
    return BACKENDS.resolve(name, device, Problem(*tensors, 32, 1.0, 0, False, True))


def check_and_run(tensors: Tensors, settings: Settings, seed: int, name: str, validate: bool) -> Votes:
    launch = known_calls.find(tensors, settings, name)
    if launch is None:
        return run(problem_of(inputs.checked(*tensors), settings, seed), name, validate, tensors)
    _check_boundaries(tensors, validate)
    return launch(tensors, seed)


def run(problem: Problem, name: str, validate: bool, given: Tensors | None = None) -> Votes:
    """`given` are the tensors from which the checks made the problem's."""
    _check_boundaries(problem.tensors, validate)
    problem, device = _with_boundaries_on_the_device(problem), problem.features.device
    launch = known_calls.find(problem.tensors, problem.settings, name)
    if launch is None:
        backend = BACKENDS.resolve(name, device, problem)
        module = BACKENDS.load(backend)
        if backend == "cpu":
            launch = partial(_launch_on_the_cpu, module.Launch(problem), module.native, problem.settings, name)
            known_calls.remember(launch, problem, given or problem.tensors, name)
        if backend != "triton" or module.is_capturing(device):  # which may be letting an unchecked kernel run
            return module.run(problem)
        launch = module.Launch(problem)
    known_calls.remember(launch, problem, given or problem.tensors, name)
    return launch(problem.tensors, problem.seed)


def _launch_on_the_cpu(launch: Any, native: Any, settings: Settings, name: str, tensors: Tensors, seed: int) -> Votes:
    """The user may name another instruction set between two calls, and perhaps one that cannot run."""
    if (isa := native.instruction_set()) in native.INSTRUCTION_SETS:
        return launch(tensors, seed, isa)
    problem = problem_of(tensors, settings, seed)
    return BACKENDS.load(BACKENDS.resolve(name, problem.features.device, problem)).run(problem)


def _check_boundaries(tensors: Tensors, validate: bool) -> None:
    """Values on the host are always checked; reading those on a device would make the host wait."""
    features, _, _, _, lengths, offsets = tensors[:6]
    name, given = ("lengths", lengths) if offsets is None else ("offsets", offsets)
    if given is not None and (validate or given.is_cpu):
        inputs.check_boundaries(name, given, features.shape[0])


def _with_boundaries_on_the_device(problem: Problem) -> Problem:
    if problem.features.is_cpu:
        return problem
    lengths, offsets = (
        given if given is None or not given.is_cpu else sent_to(given, problem.features.device)
        for given in (problem.lengths, problem.offsets)
    )
    return problem._replace(lengths=lengths, offsets=offsets)
