"""What the rest of tabs needs of a student."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from torch import Tensor, nn

from tabs.models.batch import Batch, Windows

if TYPE_CHECKING:  # it loads transformers
    from tabs.encoder.quick_encoder import QuickEncoder

CLASSIFIER_NAMES = ("classifier", "score")  # of a transformers model's last layer


class Student(nn.Module, ABC):
    """An encoder, and the classifier that reads it."""

    labels: list[str]
    learning_rate: float  # a good default
    saved_with: str | None = None  # the kind of head, if the model's files name it
    splitting: str | None = None  # how it splits words into parts, if its files say
    quick_encoder: "QuickEncoder | None" = None  # only a transformers model has one

    @abstractmethod
    def forward(self, batch: Batch) -> Tensor:
        """The features, `[sentences, words, hidden]`: one row a word, no sub-words. The classifier is not applied."""

    @property
    @abstractmethod
    def classifier(self) -> nn.Linear: ...

    @abstractmethod
    def relabel(self, labels: Sequence[str], classifier: nn.Linear) -> None:
        """Puts in a classifier for other tags."""

    @abstractmethod
    def encode(self, sentences: Sequence[Sequence[str]]) -> list[Windows]: ...

    @abstractmethod
    def layer_stack(self) -> nn.ModuleList:
        """The encoder's layers, lowest first."""

    @abstractmethod
    def save(self, folder: Path, head: str = "softmax") -> None:
        """`head` is the kind of head that it was trained with."""

    @abstractmethod
    def for_export(self, batch: Batch) -> tuple[nn.Module, dict[str, Tensor]]:
        """A module from padded ids to scores, for another runtime, and its positional inputs."""

    def skips_padding(self, batch: Batch) -> bool:
        """Whether it spends no work on padding. `batch` is a sample to try that on."""
        return False

    def freeze_unused_words(self, encoded: Sequence[Windows]) -> None:
        """Hides from the optimizer the embedding rows that these sentences never use, if that saves time."""
