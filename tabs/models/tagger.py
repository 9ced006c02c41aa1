"""A student with its loss and decoding: words in, tags out."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tabs.data.batching import for_inference
from tabs.data.corpus import Sentence
from tabs.models import bilstm
from tabs.models.settings import BILSTM, ModelSettings
from tabs.models.student import IGNORED, Student, padded

INFERENCE_TOKENS = 2048


class Example(NamedTuple):
    encoded: Any
    labels: list[int]  # one a word; a tag that the model lacks is IGNORED


class Tagger(nn.Module):
    def __init__(self, student: Student) -> None:
        super().__init__()
        self.student = student
        self.labels = student.labels

    @classmethod
    def create(cls, settings: ModelSettings, labels: Sequence[str], sentences: Sequence[Sentence]) -> "Tagger":
        if settings.model == BILSTM:
            return cls(bilstm.BiLSTMStudent.for_corpus(settings.bilstm, labels, [s.tokens for s in sentences]))
        from tabs.models.transformer import TransformerStudent

        return cls(TransformerStudent.load(settings.model, labels))

    @classmethod
    def load(cls, name: str) -> "Tagger":
        """`name` is a run's folder, a saved model's folder or a name on the hub."""
        folder = Path(name) / "model" if (Path(name) / "model").is_dir() else Path(name)
        if (folder / bilstm.CONFIG_FILE).is_file():
            return cls(bilstm.BiLSTMStudent.load(folder)).eval()
        from tabs.models.transformer import TransformerStudent

        return cls(TransformerStudent.load(str(folder) if folder.is_dir() else name)).eval()

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.student.save(folder)

    @property
    def device(self) -> torch.device:
        return self.student.classifier.weight.device

    def examples(self, sentences: Sequence[Sentence]) -> list[Example]:
        ids = {label: index for index, label in enumerate(self.labels)}
        encoded = self.student.encode([sentence.tokens for sentence in sentences])
        return [
            Example(words, [ids.get(tag, IGNORED) for tag in sentence.tags] or [IGNORED] * len(sentence.tokens))
            for words, sentence in zip(encoded, sentences, strict=True)
        ]

    def collate(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        batch = self.student.collate([example.encoded for example in examples])
        batch["labels"] = padded([example.labels for example in examples], IGNORED)
        return {name: value.to(self.device, non_blocking=True) for name, value in batch.items()}

    def forward(self, labels: Tensor | None = None, **inputs: Tensor) -> Tensor:
        """The scores, `[sentences, words, tags]`."""
        return self.student(**inputs).float()

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Each sentence's loss, summed over its words."""
        per_word = nn.functional.cross_entropy(scores.flatten(0, 1), labels.flatten(), reduction="none")
        return per_word.view_as(labels).sum(dim=1)

    @torch.no_grad()
    def scored_batches(self, examples: Sequence[Example]) -> Iterator[tuple[list[int], Tensor, Tensor]]:
        """The indices, scores and labels of batches by length, without dropout."""
        self.eval()
        for indices in for_inference(positions(examples), INFERENCE_TOKENS):
            batch = self.collate([examples[index] for index in indices])
            yield indices, self(**batch), batch["labels"]

    def tag_examples(self, examples: Sequence[Example]) -> tuple[list[list[str]], float]:
        """Each sentence's tags, and the loss per word."""
        tags: list[list[str]] = [[] for _ in examples]
        loss = 0.0
        for indices, scores, labels in self.scored_batches(examples):
            loss += float(self.losses(scores, labels).sum())
            for index, row in zip(indices, scores.argmax(dim=-1).tolist(), strict=True):
                tags[index] = [self.labels[label] for label in row[: len(examples[index].labels)]]
        return tags, loss / sum(map(len, tags))


def positions(examples: Sequence[Example]) -> np.ndarray:
    return np.array([len(example.encoded) for example in examples], dtype=np.int64)
