"""Batches of sentences of like length, so that little work goes into padding."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# How many batches are sorted together. More would pad less, but mix less: short sentences are often all of one kind.
_POOL = 50


def shuffled_by_length(indices: Sequence[int], lengths: NDArray[np.int64], size: int) -> list[list[int]]:
    """`indices` must already be shuffled. At most one batch has fewer than `size` sentences."""
    pools = (indices[start : start + _POOL * size] for start in range(0, len(indices), _POOL * size))
    batches = [batch for pool in pools for batch in sorted_by_length(pool, lengths, size)]
    # The shuffled indices seed the order of the batches, so that the same epoch always gives the same ones.
    return [batches[at] for at in np.random.default_rng(list(indices[:16])).permutation(len(batches))]


def sorted_by_length(indices: Sequence[int], lengths: NDArray[np.int64], size: int) -> list[list[int]]:
    chosen = np.asarray(indices, dtype=np.int64)
    return in_order(chosen[np.argsort(lengths[chosen], kind="stable")].tolist(), size)


def in_order(indices: list[int], size: int) -> list[list[int]]:
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def for_inference(lengths: NDArray[np.int64], tokens: int) -> list[list[int]]:
    """Sorts all sentences by length, into batches of at most `tokens` tokens, padding included."""
    batches: list[list[int]] = []
    for index in np.argsort(lengths, kind="stable").tolist():
        if not batches or (len(batches[-1]) + 1) * lengths[index] > tokens:
            batches.append([])
        batches[-1].append(index)
    return batches
