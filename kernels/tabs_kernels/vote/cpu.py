"""The C kernel's back end. The kernel itself is in csrc/."""

import torch

from tabs_kernels import native
from tabs_kernels.vote.problem import Problem, Votes

_FEATURE_TYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}  # enum feature_type


def obstacle(problem: Problem) -> str | None:
    return native.obstacle(problem.features)


def run(problem: Problem, isa: str | None = None) -> Votes:
    features, votes, (classes, hidden) = problem.features, problem.empty_votes(), problem.mu.shape
    strides = (0, *features.stride())[-3:]  # packed tokens have none for the sentence
    native.module.vote(
        isa or native.instruction_set(),
        torch.get_num_threads(),
        (features.data_ptr(), _FEATURE_TYPES[features.dtype], *strides),
        (votes.selected.numel(), votes.labels.numel(), hidden, classes, problem.n_samples),
        native.addresses(*problem.tensors[1:]),
        (problem.seed, problem.sure_count, problem.screen_width, problem.sample_logits),
        native.addresses(*votes),
    )
    return votes
