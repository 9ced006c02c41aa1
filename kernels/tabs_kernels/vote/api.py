"""`vote`: checks its arguments and hands them to a back end."""

from collections.abc import Sequence
from numbers import Real

import torch
from torch import Tensor

from tabs_kernels.arguments import signed_seed, whole_number
from tabs_kernels.backends import check_name
from tabs_kernels.vote import dispatch, inputs
from tabs_kernels.vote.op import vote_op
from tabs_kernels.vote.problem import MAX_SAMPLES, Votes, problem_of

_NUMBERS = (float, int, Real)  # the abstract class is slow to ask


def vote(
    features: Tensor,
    mu: Tensor,
    rho: Tensor,
    student_labels: Tensor | None = None,
    lengths: Tensor | Sequence[int] | None = None,
    mask: Tensor | None = None,
    bias_mu: Tensor | None = None,
    bias_rho: Tensor | None = None,
    n_samples: int = 32,
    threshold: float = 1.0,
    seed: int = 0,
    sampling: str = "weights",
    backend: str = "auto",
    *,
    offsets: Tensor | None = None,
    screen: bool = True,
    validate: bool = False,
) -> Votes:
    """Tag every token with `n_samples` draws of w = μ + softplus(ρ)·ε, and say which sentences to train on.

    Args:
        features: `[tokens, hidden]` with `lengths` or `offsets`, or `[batch, length, hidden]` with `mask`.
        mu, rho: the teacher's weights, `[classes, hidden]`.
        student_labels: the student's tag for each token. None flags no disagreement.
        lengths: `[sentences]`, each sentence's number of tokens.
        mask: `[batch, length]`, true where a token votes. Holes are fine; None lets every token vote.
        bias_mu, bias_rho: `[classes]`. Without `bias_rho` the bias is not drawn.
        n_samples: the number of draws, from 1 to 256.
        threshold: a sentence is selected if its commonest tag sequence has a smaller share of the draws.
        seed: fixes ε, which is the same on every back end.
        sampling: "weights" draws one set of weights for all tokens; "logits" draws each token's logits alone.
        backend: "auto", "reference", "torch", "cpu" or "triton". Only "auto" falls back.
        offsets: `[sentences + 1]`, from 0 to `tokens`, in place of `lengths`.
        screen: skip the draws where the best class leads so far that all would agree.
        validate: check `lengths` or `offsets` on an accelerator too, which waits for the device.

    Returns:
        `tabs.Votes`, on the features' device and without gradients.

    Example:
        >>> import torch, tabs
        >>> features = torch.tensor([[9.0, 0.0], [0.0, 9.0], [9.0, 8.9]])
        >>> votes = tabs.vote(features, torch.eye(2), torch.full((2, 2), -3.0), lengths=[2, 1])
        >>> votes.labels.tolist(), votes.selected.tolist()
        ([0, 1, 0], [False, True])
    """
    if not isinstance(threshold, _NUMBERS):
        raise TypeError(f"threshold must be a number, got {threshold!r}")
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold must be from 0 to 1, got {threshold}")
    if sampling not in ("weights", "logits"):
        raise ValueError(f"sampling must be 'weights' or 'logits', got {sampling!r}")
    check_name(backend)
    n_samples = whole_number("n_samples", n_samples, 1, MAX_SAMPLES)

    tensors = (features, mu, rho, student_labels, inputs.as_tensor(lengths), offsets, mask, bias_mu, bias_rho)
    settings = (n_samples, float(threshold), sampling == "logits", bool(screen))
    if torch.compiler.is_compiling():
        problem = problem_of(inputs.checked(*tensors), settings, signed_seed(seed))
        return Votes(*vote_op(*problem, backend, validate))
    return dispatch.check_and_run(tensors, settings, signed_seed(seed), backend, validate)
