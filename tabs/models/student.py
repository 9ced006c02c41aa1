"""What the rest of tabs needs of a student."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

IGNORED = -100  # the label of padding, as in torch and transformers


class Student(nn.Module, ABC):
    """`student(**student.collate(encoded))` gives `[sentences, words, tags]` scores: one row a word, no sub-words."""

    labels: list[str]
    learning_rate: float  # a good default

    @property
    @abstractmethod
    def classifier(self) -> nn.Linear:
        """The last layer. Its input, `[sentences, words, hidden]`, is what the teacher reads."""

    @abstractmethod
    def encode(self, sentences: Sequence[Sequence[str]]) -> list[Any]:
        """Each sentence's ids, ready for `collate`. The `len` of each is its number of positions."""

    @abstractmethod
    def collate(self, encoded: Sequence[Any]) -> dict[str, Tensor]: ...

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    def for_export(self, batch: dict[str, Tensor]) -> tuple[nn.Module, dict[str, Tensor]]:
        """The module that another runtime should get, and its positional inputs."""
        return self, batch

    def freeze_unused_words(self, encoded: Sequence[Any]) -> None:
        """Keeps the optimiser from the embedding rows that these sentences never use, where that pays."""


def padded(rows: Sequence[Sequence[int] | np.ndarray], fill: int) -> Tensor:
    out = np.full((len(rows), max(map(len, rows))), fill, dtype=np.int64)
    for index, row in enumerate(rows):
        out[index, : len(row)] = row
    return torch.from_numpy(out)
