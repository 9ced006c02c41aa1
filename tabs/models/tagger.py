"""A student with its head: words in, tags out."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tabs import state_file, storage
from tabs.data.batching import for_inference
from tabs.data.corpus import Sentence
from tabs.data.schemes import mark_spans
from tabs.errors import InputError
from tabs.models import bilstm
from tabs.models.hardware import without_cudnn_attention
from tabs.models.heads import HEADS
from tabs.models.settings import BILSTM, ModelSettings
from tabs.models.student import IGNORED, Student, padded
from tabs_kernels.tensors import sent_to

INFERENCE_TOKENS = 2048
_HEAD_FILE, _HEAD_VERSION = "head.safetensors", 1


class Example(NamedTuple):
    encoded: Any
    labels: list[int]  # one a word; a tag that the model lacks is IGNORED


class Scored(NamedTuple):
    indices: list[int]
    scores: Tensor  # [sentences, words, tags]
    labels: Tensor
    words: Tensor  # true where there is a word
    features: Tensor  # [sentences, words, hidden]


class Tagger(nn.Module):
    def __init__(self, student: Student, head: str = "softmax", **head_options: Any) -> None:
        super().__init__()
        self.student, self.labels = student, student.labels
        self._head_config = {"head": head, "options": head_options}
        in_iob2 = mark_spans(self.labels) and all(tag[0] in "OBI" for tag in self.labels)
        self.head = HEADS[head](len(self.labels), self.labels if in_iob2 else None, **head_options)

    @classmethod
    def create(cls, settings: ModelSettings, labels: Sequence[str], sentences: Sequence[Sentence]) -> "Tagger":
        if settings.head not in HEADS:
            raise InputError(f"head must be one of {', '.join(HEADS)}; got {settings.head!r}")
        student: Student
        if settings.model == BILSTM:
            student = bilstm.BiLSTMStudent.for_corpus(settings.bilstm, labels, [s.tokens for s in sentences])
        else:
            student = _load_transformer(settings.model, labels)
        return cls(student, settings.head, **({"beam": settings.beam} if settings.beam else {}))

    @classmethod
    def load(cls, name: str) -> "Tagger":
        """`name` is a run's folder, a saved model's folder or a name on the hub."""
        folder = model_folder(name)
        student: Student
        if (folder / bilstm.CONFIG_FILE).is_file():
            student = bilstm.BiLSTMStudent.load(folder)
        else:
            student = _load_transformer(str(folder) if folder.is_dir() else name, None)
        if not (folder / _HEAD_FILE).is_file():
            return cls(student).eval()
        saved = state_file.load(folder / _HEAD_FILE)
        storage.check_version(saved, _HEAD_VERSION, str(folder / _HEAD_FILE))
        tagger = cls(student, saved["head"], **saved["options"])
        tagger.head.load_state_dict(saved["weights"])
        return tagger.eval()

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.student.save(folder)
        if weights := self.head.state_dict():
            state_file.save(
                folder / _HEAD_FILE, {"format_version": _HEAD_VERSION, **self._head_config, "weights": weights}
            )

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
        return {name: sent_to(value, self.device) for name, value in batch.items()}

    def forward(
        self, labels: Tensor, loss: Callable[[Tensor, Tensor], Tensor] | None = None, **inputs: Tensor
    ) -> Tensor:
        """The scores, `[sentences, words, tags]`, or their `loss`: DDP must see the head's part in a forward pass."""
        scores = self.student(**inputs).float()
        with torch.autocast(scores.device.type, enabled=False):
            return scores if loss is None else loss(scores, labels)

    @torch.no_grad()
    def scored_batches(self, examples: Sequence[Example]) -> Iterator[Scored]:
        """Batches by length, without dropout."""
        self.eval()
        for indices in for_inference(positions(examples), INFERENCE_TOKENS):
            batch = self.collate([examples[index] for index in indices])
            lengths = torch.tensor([len(examples[index].labels) for index in indices], device=self.device)
            words = torch.arange(batch["labels"].shape[1], device=self.device) < lengths[:, None]
            features: list[Tensor] = []
            hook = self.student.classifier.register_forward_hook(
                lambda _, given, __, kept=features: kept.append(given[0])
            )
            with hook, without_cudnn_attention():
                scores = self(**batch)
            yield Scored(indices, scores, batch["labels"], words, features[0])

    @torch.no_grad()
    def tag_examples(self, examples: Sequence[Example]) -> tuple[list[list[str]], float]:
        """Each sentence's tags, and the negative log-likelihood per word."""
        tags: list[list[str]] = [[] for _ in examples]
        loss = 0.0
        for indices, scores, labels, words, _ in self.scored_batches(examples):
            loss += float(self.head.loss(scores, labels))
            for index, row in zip(indices, self.head.decode(scores, words).tolist(), strict=True):
                tags[index] = [self.labels[label] for label in row if label != IGNORED]
        return tags, loss / sum(map(len, tags))


def model_folder(name: str) -> Path:
    return Path(name) / "model" if (Path(name) / "model").is_dir() else Path(name)


def _load_transformer(name: str, labels: Sequence[str] | None) -> Student:
    from tabs.models.transformer import TransformerStudent  # slow to import, and the BiLSTM does not need it

    return TransformerStudent.load(name, labels)


def positions(examples: Sequence[Example]) -> np.ndarray:
    return np.array([len(example.encoded) for example in examples], dtype=np.int64)
