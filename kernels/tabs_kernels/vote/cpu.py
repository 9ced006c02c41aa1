"""The C kernel's back end. The kernel itself is in csrc/."""

import math
from typing import Any

import torch

from tabs_kernels import native
from tabs_kernels.vote.problem import Problem, Votes

_FEATURE_TYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}  # enum feature_type


def obstacle(problem: Problem) -> str | None:
    return native.obstacle(problem.features)


class Launch:
    """Serves every call whose tensors have the shapes, strides and types of the problem's."""

    def __init__(self, problem: Problem) -> None:
        features, self._shapes = problem.features, problem.shapes
        strides = (0, *features.stride())[-3:]  # packed tokens have none for the sentence
        self._layout = (_FEATURE_TYPES[features.dtype], *strides)
        tokens = math.prod(self._shapes.tokens)
        self._sizes = (problem.sentences, tokens, problem.hidden, problem.classes, problem.n_samples)
        self._settings = (problem.sure_count, problem.screen_width, problem.sample_logits)

    def __call__(self, tensors: tuple[Any, ...], seed: int, isa: str) -> Votes:
        """The checks have found that each tensor has its memory."""
        votes = self._shapes.empty_votes()
        features, *others = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
        results = [result.data_ptr() for result in votes]
        threads, settings = torch.get_num_threads(), (seed, *self._settings)
        native.module.vote(isa, threads, (features, *self._layout), self._sizes, others, settings, results)
        return votes


def run(problem: Problem, isa: str | None = None) -> Votes:
    native.addresses(*problem.tensors)  # raises for a tensor without memory
    return Launch(problem)(problem.tensors, problem.seed, isa or native.instruction_set())
