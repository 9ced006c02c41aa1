"""A student with its head: words in, tags out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tabs import state_file, storage
from tabs.data.batching import for_inference
from tabs.data.corpus import Sentence
from tabs.data.schemes import mark_spans, model_tags
from tabs.data.text.word_parts import SPLITTINGS, WORDS
from tabs.errors import InputError
from tabs.migrations import CUT_ADDRESSES
from tabs.models import bilstm, integrity
from tabs.models.batch import IGNORED, Batch, Example, pack, token_counts
from tabs.models.hardware import autocast
from tabs.models.heads import HEADS
from tabs.models.student import Student
from tabs_kernels.encoder import without_cudnn_attention

INFERENCE_TOKENS = 2048  # in a batch without gradients; it bounds the memory, and changes no tag
_HEAD_FILE, _HEAD_VERSION = "head.safetensors", 1
_NEVER = -1e4  # a score that cannot win, but is finite, so that no loss turns NaN


class Scored(NamedTuple):
    batch: Batch
    features: Tensor  # [sentences, words, hidden]
    scores: Tensor  # [sentences, words, tags]


class Tagger(nn.Module):
    def __init__(self, student: Student, head: str = "softmax", **head_options: Any) -> None:
        super().__init__()
        self.student, self.labels = student, student.labels
        self._head_config: dict[str, Any] = {"head": head, "options": head_options}
        in_iob2 = mark_spans(self.labels) and all(tag[0] in "OBI" for tag in self.labels)
        self.head = HEADS[head](len(self.labels), self.labels if in_iob2 else None, **head_options)
        repeated = [label for label, count in Counter(self.labels).items() if count > 1]
        self._rows_of_one_tag = [[at for at, label in enumerate(self.labels) if label == tag] for tag in repeated]

    @classmethod
    def load(cls, name: str) -> "Tagger":
        """`name` is a run's folder, a saved model's folder or a name on the hub."""
        student, missing = load_student(name)
        if missing:
            raise InputError(f"{name!r} is not a trained token classifier: it lacks {missing[0]}")
        return cls.with_saved_head(student, name)

    @classmethod
    def with_saved_head(cls, student: Student, name: str) -> "Tagger":
        if not integrity.is_own(model_folder(name)):
            student.labels = model_tags(student.labels)
        elif student.splitting is None:
            student.splitting = CUT_ADDRESSES
        if student.splitting not in (None, *SPLITTINGS):
            raise InputError(f"{name}: splits words by {student.splitting!r}, which this version of tabs does not know")
        if (saved := head_for(student, name)) is None:
            return cls(student).eval()
        tagger = cls(student, saved["head"], **saved["options"])
        tagger.head.load_state_dict(saved["weights"])
        return tagger.eval()

    def save(self, folder: Path) -> None:
        """contents.json is written last, and lists every file that is in the folder by then."""
        folder.mkdir(parents=True, exist_ok=True)
        self.student.splitting = self.splitting
        self.student.save(folder, self._head_config["head"])
        if weights := self.head.state_dict():
            state_file.save(
                folder / _HEAD_FILE, {"format_version": _HEAD_VERSION, **self._head_config, "weights": weights}
            )
        integrity.write_contents(folder, self._head_config["head"], self.labels)

    @property
    def has_entities(self) -> bool:
        return mark_spans(self.labels)

    @property
    def splitting(self) -> str:
        return self.student.splitting or WORDS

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

    def forward(self, batch: Batch) -> Tensor:
        """The features, `[sentences, words, hidden]`."""
        return self.student(batch)

    def scores(self, features: Tensor) -> Tensor:
        """`[sentences, words, tags]`, for the head."""
        return self.student.classifier(features.float())

    @torch.no_grad()
    def scored(self, examples: Sequence[Example], ids: Sequence[int], bf16: bool = False) -> Scored:
        """Runs one batch, without dropout."""
        self.eval()
        batch = pack(examples, ids, self.device)
        with without_cudnn_attention(), autocast(self.device, bf16):
            features = self(batch)
        scores = self.scores(features)
        for rows in self._rows_of_one_tag:  # such as B-O and I-O; the last row gets their summed probability
            pooled = scores[..., rows].logsumexp(dim=-1)
            scores[..., rows], scores[..., rows[-1]] = _NEVER, pooled
        return Scored(batch, features, scores)

    def scored_batches(self, examples: Sequence[Example], bf16: bool = False) -> Iterator[Scored]:
        """Runs all the examples, in batches of similar length."""
        return (self.scored(examples, ids, bf16) for ids in for_inference(token_counts(examples), INFERENCE_TOKENS))

    @torch.no_grad()
    def tag_examples(self, examples: Sequence[Example]) -> tuple[list[list[str]], float]:
        """Each sentence's tags, and the negative log-likelihood per word."""
        tags: list[list[str]] = [[] for _ in examples]
        loss = 0.0
        for batch, _, scores in self.scored_batches(examples):
            loss += float(self.head.loss(scores, batch.labels))
            for index, row in zip(batch.ids.tolist(), self.head.decode(scores, batch.words).tolist(), strict=True):
                tags[index] = [self.labels[label] for label in row if label != IGNORED]
        return tags, loss / sum(map(len, tags))


def model_folder(name: str) -> Path:
    folder = storage.user_path(name)
    return folder / "model" if (folder / "model").is_dir() else folder


def load_student(name: str) -> tuple[Student, list[str]]:
    """The student, and the names of the weights that its files lack."""
    student, missing = _read_student(name)
    if not missing:
        integrity.check_student(student, model_folder(name))
    elif integrity.is_own(model_folder(name)):
        raise integrity.damaged(model_folder(name), f"it lacks {missing[0]}")
    return student, missing


def _read_student(name: str) -> tuple[Student, list[str]]:
    folder = model_folder(name)
    if (folder / bilstm.CONFIG_FILE).is_file():
        return bilstm.BiLSTMStudent.load(folder), []
    if (folder / "checkpoints").is_dir() and not (folder / "config.json").exists():
        raise InputError(f"{folder} holds an unfinished run, which has no model yet; finish it with --resume")
    from tabs.models.transformer import TransformerStudent  # slow to import, and the BiLSTM does not need it

    return TransformerStudent.load(str(folder) if folder.is_dir() else name)


def saved_head(name: str) -> dict[str, Any] | None:
    """A dict of the head's kind ("head"), "options" and "weights". None for the softmax head, which has no file."""
    path = model_folder(name) / _HEAD_FILE
    if not path.is_file():
        return None
    saved = state_file.load(path)
    storage.check_version(saved, _HEAD_VERSION, str(path))
    return saved


def head_for(student: Student, name: str) -> dict[str, Any] | None:
    """As `saved_head`, but raises unless it is the head that the student was trained with."""
    folder, saved = model_folder(name), saved_head(name)
    wanted, found = integrity.trained_head(folder) or student.saved_with, saved["head"] if saved else "softmax"
    if wanted not in (None, found):
        cause = f"it was trained with the {wanted} head, but has no {_HEAD_FILE} of that kind"
        advice = "" if integrity.is_own(folder) else "; if it needs none now, remove tabs_head from config.json"
        raise integrity.damaged(folder, cause + advice)
    if saved is not None:
        sizes = {saved["weights"][name].shape[axes[0]] for name, axes in HEADS[found]._tag_axes.items()}
        if min(sizes) != len(student.labels):
            cause = f"it has {len(student.labels)} labels, but {_HEAD_FILE} is for {min(sizes)}"
            raise integrity.damaged(folder, cause)
    return saved
