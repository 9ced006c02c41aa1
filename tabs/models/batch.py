"""Sentences as a student reads them: their tokens end to end, with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from tabs_kernels.encoder import Packing
from tabs_kernels.tensors import sent_together

IGNORED = -100  # the label of padding, as in torch and transformers


@dataclass(frozen=True, slots=True)
class Windows:
    """One sentence. It has several windows only if it is too long for the model."""

    tokens: list[NDArray[np.int32]]
    first_tokens: list[NDArray[np.int32]]  # per window, the positions of the words that are read from it
    ends: list[int] = field(default_factory=list)  # per window, where its last such word ends; empty for a BiLSTM

    def __len__(self) -> int:
        return sum(map(len, self.tokens))


class Example(NamedTuple):
    encoded: Windows
    labels: list[int]  # one a word; a tag that the model lacks is IGNORED


class Batch(NamedTuple):
    ids: Tensor  # [sentences], into the corpus; on the host
    ids_on_device: Tensor
    packing: Packing  # where each window starts in `tokens`
    tokens: Tensor  # [tokens], or [tokens, parts] where a token has several ids
    first_tokens: Tensor  # [all words], into `tokens`
    words: Tensor  # [sentences, words], true where there is a word
    labels: Tensor  # [sentences, words]
    subwords: Tensor  # [3, sub-words that start no word]: their places in `tokens`, sentences and words

    def by_sentence(self, values: Tensor) -> Tensor:
        """From `[all words, width]` to `[sentences, words, width]`. Padding repeats a sentence's last word."""
        return functional.embedding(self.words.flatten().cumsum(0).view_as(self.words) - 1, values)


def pack(examples: Sequence[Example], ids: Sequence[int], device: torch.device) -> Batch:
    """Builds the batch of these examples, and sends it to the device in one copy."""
    chosen = [examples[index] for index in ids]
    windows = [tokens for example in chosen for tokens in example.encoded.tokens]
    offsets = np.cumsum([0, *map(len, windows)])
    firsts = [first for example in chosen for first in example.encoded.first_tokens]
    first_tokens = np.concatenate(firsts) + np.repeat(offsets[:-1], list(map(len, firsts)))
    lengths = np.array([len(example.labels) for example in chosen])
    words = np.arange(lengths.max()) < lengths[:, None]
    labels = np.full(words.shape, IGNORED, np.int64)
    labels[words] = np.concatenate([example.labels for example in chosen])
    ends = [end for example in chosen for end in example.encoded.ends]
    subwords = _later_subwords(first_tokens, firsts, offsets[:-1] + ends, words) if ends else np.zeros((3, 0), np.int64)
    arrays = offsets, np.array(ids), np.concatenate(windows, dtype=np.int64), first_tokens, words, labels, subwords
    sent = sent_together(list(map(torch.from_numpy, arrays)), device)
    return Batch(torch.tensor(ids), sent[1], Packing(torch.from_numpy(offsets), sent[0]), *sent[2:])


def _later_subwords(
    first_tokens: NDArray[np.int64], firsts: list[NDArray[np.int32]], ends: NDArray[np.int64], words: NDArray[np.bool_]
) -> NDArray[np.int64]:
    word_ends = np.roll(first_tokens, -1)
    word_ends[np.cumsum(list(map(len, firsts))) - 1] = ends
    counts = word_ends - first_tokens - 1
    tokens = np.arange(counts.sum()) + (word_ends - counts.cumsum()).repeat(counts)
    return np.stack([tokens, *(axis.repeat(counts) for axis in words.nonzero())])


def token_counts(examples: Sequence[Example]) -> NDArray[np.int64]:
    return np.array([len(example.encoded) for example in examples], dtype=np.int64)
