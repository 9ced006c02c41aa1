"""The vote as a registered torch operation, so that torch.compile keeps it as one node."""

from typing import Any

import torch
from torch import Tensor

from tabs_kernels.vote import dispatch
from tabs_kernels.vote.problem import Problem


@torch.library.custom_op("tabs::vote", mutates_args=())
def vote_op(
    features: Tensor,
    mu: Tensor,
    rho: Tensor,
    student_labels: Tensor | None,
    lengths: Tensor | None,
    offsets: Tensor | None,
    mask: Tensor | None,
    bias_mu: Tensor | None,
    bias_rho: Tensor | None,
    n_samples: int,
    threshold: float,
    seed: int,
    sample_logits: bool,
    screen: bool,
    backend: str,
    validate: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Takes a `Problem`'s fields, as `vote` checked them."""
    tensors = (features, mu, rho, student_labels, lengths, offsets, mask, bias_mu, bias_rho)
    problem = Problem(*tensors, n_samples, threshold, seed, sample_logits, screen)
    return (*dispatch.run(problem, backend, validate),)


@vote_op.register_fake
def _shapes(*arguments: Any) -> tuple[Tensor, ...]:
    return tuple(Problem._make(arguments[: len(Problem._fields)]).empty_votes())
