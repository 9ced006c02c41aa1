"""Checks on arguments, with messages that name the argument."""

import operator

import torch
from torch import Tensor

from tabs_kernels.tensors import is_freed, plain


def whole_number(name: str, value: int, low: int, high: int | None = None) -> int:
    if not isinstance(value, int):
        if not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer, got {value!r}")
        value = operator.index(value)
    if value < low or (high is not None and value > high):
        allowed = f"at least {low}" if high is None else f"from {low} to {high}"
        raise ValueError(f"{name} must be {allowed}, got {value}")
    return value


def signed_seed(seed: int) -> int:
    """The seed's 64 bits as an int64, which is what torch operations and Triton take."""
    seed = whole_number("seed", seed, 0, 2**64 - 1)
    return seed - 2**64 if seed >= 2**63 else seed


def check_tensor(name: str, value: object, *, floating: bool) -> Tensor:
    """Use what this returns: it is never a subclass."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(value).__name__}")
    if value.is_floating_point() != floating or value.is_complex():
        raise TypeError(f"{name} must hold {'floating-point numbers' if floating else 'integers'}, got {value.dtype}")
    if torch.compiler.is_compiling():
        return value
    value = plain(name, value)
    if is_freed(value):
        raise ValueError(f"{name} has shape {list(value.shape)} but no memory; if it is sharded, gather it first")
    return value


def check_fits(name: str, value: Tensor, shape: tuple[int, ...], meaning: str, device: torch.device) -> None:
    if value.shape != shape:
        raise ValueError(f"{name} must have shape {meaning} = {list(shape)}, got {list(value.shape)}")
    if value.device != device:
        raise ValueError(f"{name} is on device {value.device}, but features is on {device}")
