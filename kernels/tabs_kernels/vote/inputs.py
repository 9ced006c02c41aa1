"""Checks the vote's tensors, which come in a `Problem`'s order, and converts them to what it holds."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from tabs_kernels.arguments import check_fits, check_tensor
from tabs_kernels.vote.problem import MAX_CLASSES

_FEATURE_TYPES = (torch.float32, torch.bfloat16, torch.float16)


def checked(
    features: Tensor,
    mu: Tensor,
    rho: Tensor,
    labels: Tensor | None,
    lengths: Tensor | Sequence[int] | None,
    offsets: Tensor | None,
    mask: Tensor | None,
    bias_mu: Tensor | None,
    bias_rho: Tensor | None,
) -> tuple[Tensor | None, ...]:
    features = _checked_features(features)
    mu, rho, bias_mu, bias_rho = _checked_teacher(features, mu, rho, bias_mu, bias_rho)
    lengths, offsets, mask = _checked_sentences(features, lengths, offsets, mask)
    if labels is not None:
        labels = _per_token("student_labels", labels, features).long().contiguous()
    return features, mu, rho, labels, lengths, offsets, mask, bias_mu, bias_rho


def _checked_features(features: Tensor) -> Tensor:
    features = check_tensor("features", features, floating=True)
    if features.dim() not in (2, 3) or features.shape[-1] == 0:
        raise ValueError(
            f"features must have shape [tokens, hidden] or [batch, length, hidden], got {list(features.shape)}"
        )
    features = features.detach()
    return features if features.dtype in _FEATURE_TYPES else features.float()


def _checked_teacher(
    features: Tensor, mu: Tensor, rho: Tensor, bias_mu: Tensor | None, bias_rho: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    mu = check_tensor("mu", mu, floating=True)
    if mu.dim() != 2 or not 2 <= mu.shape[0] <= MAX_CLASSES:
        raise ValueError(f"mu must have shape [classes, hidden] with 2 to {MAX_CLASSES} classes, got {list(mu.shape)}")
    if bias_rho is not None and bias_mu is None:
        raise ValueError("bias_rho was given without bias_mu")

    def fitted(name: str, value: Tensor, shape: tuple[int, ...], meaning: str) -> Tensor:
        value = check_tensor(name, value, floating=True)
        check_fits(name, value, shape, meaning, features.device)
        return value.detach().float().contiguous()

    weights = (mu.shape[0], features.shape[-1])
    return (
        fitted("mu", mu, weights, "[classes, the features' hidden size]"),
        fitted("rho", rho, weights, "[classes, hidden]"),
        None if bias_mu is None else fitted("bias_mu", bias_mu, weights[:1], "[classes]"),
        None if bias_rho is None else fitted("bias_rho", bias_rho, weights[:1], "[classes]"),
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
    return _per_sentence("lengths", as_tensor(lengths), features), None, None


def as_tensor(lengths: Tensor | Sequence[int] | None) -> Tensor | Sequence[int] | None:
    """A list or a tuple of lengths as a tensor, and anything else as it is."""
    if isinstance(lengths, list | tuple):
        return torch.tensor(lengths, dtype=None if lengths else torch.int64, device="cpu")
    return lengths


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


def check_boundaries(name: str, given: Tensor, tokens: int) -> None:
    """The values of `lengths` or `offsets`."""
    values = given.numpy(force=True)
    if name == "offsets" and values[0] != 0:
        raise ValueError(f"offsets must start at 0, got {values[0]}")
    ends = values if name == "offsets" else values.cumsum()
    # A sum that overflows falls too.
    if len(ends) and ends[0] >= 0 and ends[-1] == tokens and not np.count_nonzero(ends[1:] < ends[:-1]):
        return
    lengths = values.tolist() if name == "lengths" else [end - start for start, end in pairwise(values.tolist())]
    if (shortest := min(lengths, default=0)) < 0:
        raise ValueError(f"{name} gives sentence {lengths.index(shortest)} the negative length {shortest}")
    if sum(lengths) != tokens:
        raise ValueError(f"{name} covers {sum(lengths)} tokens, but features has {tokens}")
