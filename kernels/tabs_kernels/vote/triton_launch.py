"""The Triton back end: picks a binary for a call, checks it on first use, and launches it."""

import functools
import itertools
import math
import secrets
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tabs_kernels import triton_device
from tabs_kernels.triton_device import is_capturing
from tabs_kernels.vote import cases, check
from tabs_kernels.vote.problem import Problem, Votes
from tabs_kernels.vote.triton_config import TILES, WIDE_LOAD_BYTES, Binary
from tabs_kernels.vote.triton_kernel import vote_kernel
from tabs_kernels.vote.triton_weight_cache import cache_words

LARGEST_CACHE_BYTES = 2**28

# A launch's stamp is new to the process, and memory holds it by chance once in 2⁶².
_stamps = itertools.count(2**62 + secrets.randbits(61))


class Plan(NamedTuple):
    """What follows from a call's shape, types and device."""

    binary: Binary
    programs: int
    cache_words: int  # 0: no weight cache
    options: dict[str, Any]


class Launch:
    """Serves every call whose tensors have the shapes, strides, types and alignments of the problem's."""

    def __init__(self, problem: Problem, plan: Plan | None = None) -> None:
        self._plan, self._shapes, strides = plan or plan_for(problem), problem.shapes, problem.features.stride()
        self._start: Callable[..., None] | None = None
        self._sizes = (
            *(problem.sentences, math.prod(self._shapes.tokens), strides[0], strides[-2], strides[-1]),
            *(int(problem.offsets is not None), problem.classes, problem.hidden, problem.n_samples),
            *(problem.sure_count, problem.screen_width),
        )

    def __call__(self, tensors: tuple[Any, ...], seed: int) -> Votes:
        plan, shapes = self._plan, self._shapes
        votes = shapes.empty_votes()
        if not shapes.sentences:
            return votes
        arguments = self.arguments(tensors, seed, votes)
        if self._start is not None:  # Triton's search for the binary would take longer than all the rest
            triton_device.on_device(shapes.device, self._start, (*arguments, plan.options["CONFIG"]))
        elif compiled := triton_device.launch(vote_kernel, plan.programs, shapes.device, arguments, plan.options):
            self._start = compiled[plan.programs, 1, 1]
        return votes

    def arguments(self, tensors: tuple[Any, ...], seed: int, votes: Votes) -> tuple[Any, ...]:
        """In the kernel's order."""
        features, mu, rho, student, lengths, offsets, mask, bias_mu, bias_rho = tensors
        ends, words = offsets if lengths is None else lengths.cumsum(0), self._plan.cache_words
        weight_cache = _new_weight_cache(self._shapes.device, words) if words else None
        return (
            features,
            mask,
            student,
            ends,
            mu,
            rho,
            bias_mu,
            bias_rho,
            weight_cache,
            votes,
            seed,
            next(_stamps),
            *self._sizes,
        )


def obstacle(problem: Problem) -> str | None:
    if reason := triton_device.obstacle(problem.features):
        return reason
    return triton_device.verdict(self_check, problem.features.device, plan_for(problem).binary)


def run(problem: Problem, plan: Plan | None = None) -> Votes:
    return Launch(problem, plan)(problem.tensors, problem.seed)


def self_check(device: torch.device, binary: Binary) -> list[str]:
    """Holds this very binary to the reference."""
    problem = problem_for(binary)
    plan = plan_of(binary, device, problem.classes, problem.hidden)
    return check.compare(problem, run(problem.to(device), plan)).faults


def problem_for(binary: Binary) -> Problem:
    """A small call that this binary can serve. Its longest sentence fills several tiles."""
    case = cases.Case(
        "first use",
        lengths=(9, 0, 1, 2 * binary.tile.tokens + 3, 14, 3, 22, 6),
        hidden=168 if binary.aligned else 167,
        n_samples=binary.tile.draws - 1,
        layout=binary.layout,
        dtype=binary.dtype,
        sample_logits=binary.source == "logits",
        bias=binary.bias_mu,
        student=binary.student,
    )
    return case.problem() if binary.bias_rho else case.problem()._replace(bias_rho=None)


def plan_for(problem: Problem) -> Plan:
    features, mu = problem.features, problem.mu
    strides, (classes, hidden) = features.stride(), mu.shape
    row_bytes = (hidden | strides[0] | strides[-2]) * features.element_size()
    addresses = features.data_ptr() | mu.data_ptr() | problem.rho.data_ptr()
    return _plan(
        features.device,
        (classes, hidden, problem.n_samples, problem.sample_logits),
        features.dtype,
        strides[-1] == 1 and (row_bytes | addresses) % WIDE_LOAD_BYTES == 0,
        "offsets" if len(strides) == 2 else "full" if problem.mask is None else "mask",
        problem.student_labels is not None,
        problem.bias_mu is not None,
        problem.bias_rho is not None,
    )


@functools.lru_cache(maxsize=256)
def _plan(device: torch.device, teacher: tuple[int, int, int, bool], *inputs: Any) -> Plan:
    """`inputs` are a Binary's fields from `dtype` on."""
    classes, hidden, draws, sample_logits = teacher

    def drawing_from(source: str) -> Plan:
        tile = next(tile for tile in TILES[source] if draws <= tile.draws)
        if triton_device.INTERPRETED:  # it pays for each operation, not for each element
            tile = tile._replace(classes=512 // tile.draws, hidden=32, warps=256, looks=1)
        return plan_of(Binary(source, tile, *inputs), device, classes, hidden)

    plan = drawing_from("logits" if sample_logits else "cached")
    return plan if 8 * plan.cache_words <= LARGEST_CACHE_BYTES else drawing_from("uncached")


def plan_of(binary: Binary, device: torch.device, classes: int, hidden: int) -> Plan:
    card = triton_device.card(device)
    words = cache_words(classes, hidden, binary.tile) if binary.source == "cached" else 0
    # One wave, however small the input: all of it draws the weight cache, and long runs leave full tiles.
    programs = card.multiprocessors * binary.tile.programs
    return Plan(binary, programs, words, binary.options(card.backend, card.architecture))


def _new_weight_cache(device: torch.device, words: int) -> Tensor:
    """From torch's allocator, which keeps streams apart. A graph repeats its stamp, so there it is cleared."""
    return (torch.zeros if is_capturing(device) else torch.empty)(words, dtype=torch.int64, device=device)
