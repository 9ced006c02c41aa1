"""`vote`: checks its arguments and hands them to a back end."""

from collections.abc import Sequence
from numbers import Real

import torch
from torch import Tensor

from tabs_kernels.arguments import check_fits, check_tensor, signed_seed, whole_number
from tabs_kernels.backends import check_name
from tabs_kernels.vote import dispatch
from tabs_kernels.vote.op import vote_op
from tabs_kernels.vote.problem import MAX_CLASSES, MAX_SAMPLES, Problem, Votes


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
    """
    features = _checked_features(features)
    mu, rho, bias_mu, bias_rho = _checked_teacher(features, mu, rho, bias_mu, bias_rho)
    lengths, offsets, mask = _checked_sentences(features, lengths, offsets, mask)
    if student_labels is not None:
        student_labels = _per_token("student_labels", student_labels, features).long().contiguous()
    if not isinstance(threshold, int | float | Real):
        raise TypeError(f"threshold must be a number, got {threshold!r}")
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold must be from 0 to 1, got {threshold}")
    if sampling not in ("weights", "logits"):
        raise ValueError(f"sampling must be 'weights' or 'logits', got {sampling!r}")
    check_name(backend)
    n_samples = whole_number("n_samples", n_samples, 1, MAX_SAMPLES)

    tensors = (features, mu, rho, student_labels, lengths, offsets, mask, bias_mu, bias_rho)
    settings = (n_samples, float(threshold), signed_seed(seed), sampling == "logits", bool(screen))
    if torch.compiler.is_compiling():
        return Votes(*vote_op(*tensors, *settings, backend, validate))
    # The same function as the operation's, without the dispatcher's cost.
    return dispatch.run(Problem(*tensors, *settings), backend, validate)


def _checked_features(features: Tensor) -> Tensor:
    features = check_tensor("features", features, floating=True)
    if features.dim() not in (2, 3) or features.shape[-1] == 0:
        raise ValueError(
            f"features must have shape [tokens, hidden] or [batch, length, hidden], got {list(features.shape)}"
        )
    features = features.detach()
    return features if features.dtype in (torch.float16, torch.bfloat16) else features.float()


def _checked_teacher(
    features: Tensor, mu: Tensor, rho: Tensor, bias_mu: Tensor | None, bias_rho: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    mu = check_tensor("mu", mu, floating=True)
    if mu.dim() != 2 or not 2 <= mu.shape[0] <= MAX_CLASSES:
        raise ValueError(f"mu must have shape [classes, hidden] with 2 to {MAX_CLASSES} classes, got {list(mu.shape)}")
    if bias_rho is not None and bias_mu is None:
        raise ValueError("bias_rho was given without bias_mu")

    def checked(name: str, value: Tensor, shape: tuple[int, ...], meaning: str) -> Tensor:
        value = check_tensor(name, value, floating=True)
        check_fits(name, value, shape, meaning, features.device)
        return value.detach().float().contiguous()

    weights = (mu.shape[0], features.shape[-1])
    return (
        checked("mu", mu, weights, "[classes, the features' hidden size]"),
        checked("rho", rho, weights, "[classes, hidden]"),
        None if bias_mu is None else checked("bias_mu", bias_mu, weights[:1], "[classes]"),
        None if bias_rho is None else checked("bias_rho", bias_rho, weights[:1], "[classes]"),
    )


def _checked_sentences(
    features: Tensor, lengths: Tensor | Sequence[int] | None, offsets: Tensor | None, mask: Tensor | None
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    if features.dim() == 3:
        if lengths is not None or offsets is not None:
            raise ValueError(f"features of shape {list(features.shape)} takes mask=, not lengths= or offsets=")
        return None, None, None if mask is None else _per_token("mask", mask, features).bool().contiguous()
    if mask is not None or (lengths is None) == (offsets is None):
        raise ValueError(f"features of shape {list(features.shape)} takes one of lengths= and offsets=, and no mask=")
    if offsets is not None:
        offsets = _per_sentence("offsets", offsets, features)
        if offsets.shape[0] == 0:
            raise ValueError("offsets must have shape [sentences + 1], got [0]")
        return None, offsets, None
    if isinstance(lengths, list | tuple):
        lengths = torch.tensor(lengths, dtype=None if lengths else torch.int64, device="cpu")
    return _per_sentence("lengths", lengths, features), None, None


def _per_token(name: str, value: Tensor, features: Tensor) -> Tensor:
    meaning = "[tokens]" if features.dim() == 2 else "[batch, length]"
    value = check_tensor(name, value, floating=False)
    check_fits(name, value, features.shape[:-1], meaning, features.device)
    return value


def _per_sentence(name: str, value: object, features: Tensor) -> Tensor:
    tensor = check_tensor(name, value, floating=False)
    if tensor.dim() != 1:
        raise ValueError(f"{name} must have one dimension, got shape {list(tensor.shape)}")
    if not tensor.is_cpu and tensor.device != features.device:
        raise ValueError(f"{name} is on device {tensor.device}, but features is on {features.device}")
    return tensor.long().contiguous()
