"""The paper's BiLSTM, with optional character features. It needs no pretrained weights."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from tabs import migrations, storage
from tabs.errors import InputError
from tabs.models.batch import Batch, Windows
from tabs.models.settings import BiLSTMSettings
from tabs.models.student import Student

CONFIG_FILE = "bilstm.json"
_FORMAT_VERSION = 3
_PADDING, _UNKNOWN, _WORD_EDGE, _RESERVED = 0, 1, 2, 3
_SPELLING_WIDTH = 16  # a longer word keeps its two ends, where the affixes are
_CHARACTER_SIZE = 32  # the width of a character's embedding
_HIDDEN_SHARE = 0.5  # of the words seen once, which are replaced by the unknown word in a training step
_DIGIT = re.compile(r"\d")


class BiLSTMStudent(Student):
    learning_rate = 4e-3
    _is_rare: Tensor  # for each id, whether the word occurs just once in the training data; never saved

    def __init__(
        self, settings: BiLSTMSettings, labels: Sequence[str], word_hashes: list[str], characters: list[str]
    ) -> None:
        """Words are known only by their hashes, so a saved model lists none."""
        super().__init__()
        self.settings, self.labels = settings, list(labels)
        self._word_ids = {word: index for index, word in enumerate(word_hashes, _RESERVED)}
        characters = characters if settings.char_features else []
        self._character_ids = {character: index for index, character in enumerate(characters, _RESERVED)}
        self.register_buffer("_is_rare", torch.zeros(_RESERVED + len(word_hashes), dtype=torch.bool), persistent=False)

        self.words = nn.Embedding(_RESERVED + len(word_hashes), settings.embedding_size, _PADDING)
        nn.init.normal_(self.words.weight, std=0.1)
        if settings.char_features:
            self.characters = nn.Embedding(_RESERVED + len(characters), _CHARACTER_SIZE, _PADDING)
            self.spelling = nn.Linear(3 * _CHARACTER_SIZE, settings.char_features)
        widths = [settings.embedding_size + settings.char_features] + [2 * settings.hidden_size] * (settings.layers - 1)
        self.layers = nn.ModuleList(_Bidirectional(width, settings.hidden_size) for width in widths)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(2 * settings.hidden_size, len(labels))

    @classmethod
    def for_corpus(
        cls, settings: BiLSTMSettings, labels: Sequence[str], sentences: Sequence[Sequence[str]]
    ) -> "BiLSTMStudent":
        counts = word_counts(sentences, settings)
        # Sorted from the start: a rare word's vector stays near its seeded value, which would betray its first row.
        return cls(settings, labels, sorted(counts), sorted(_characters_of(sentences)))._with_rare_words(counts)

    def with_words_of(self, sentences: Sequence[Sequence[str]]) -> "BiLSTMStudent":
        """A copy that also knows these words and characters. Each starts as the unknown one, so no score changes."""
        counts = word_counts(sentences, self.settings)
        words = sorted({*self._word_ids, *counts})
        characters = sorted({*self._character_ids, *_characters_of(sentences)})
        grown, weights = type(self)(self.settings, self.labels, words, characters), self.state_dict()
        tables = {"words.weight": (self._word_ids, words), "characters.weight": (self._character_ids, characters)}
        for name, (ids, keys) in tables.items():
            if name in weights:
                weights[name] = weights[name][[*range(_RESERVED), *(ids.get(key, _UNKNOWN) for key in keys)]]
        grown.load_state_dict(weights)
        return grown._with_rare_words(counts)

    def _with_rare_words(self, counts: Counter[str]) -> "BiLSTMStudent":
        self._is_rare[[self._word_ids[word] for word, count in counts.items() if count == 1]] = True
        return self

    @classmethod
    def load(cls, folder: Path) -> "BiLSTMStudent":
        config = read_config(folder)
        try:
            words, characters = config["vocabulary"]["word_hashes"], config["vocabulary"]["characters"]
            student = cls(BiLSTMSettings(**config["settings"]), config["labels"], words, characters)
            student.load_state_dict(load_file(folder / "model.safetensors"))
            student.splitting = config.get("splitting")
        except (OSError, SafetensorError, KeyError, TypeError, AttributeError, RuntimeError, ValueError) as error:
            raise InputError(f"{folder}: a damaged model ({error})") from error
        return student

    def save(self, folder: Path, head: str = "softmax") -> None:
        words = sorted(self._word_ids)  # any other order would tell something of the corpus
        vocabulary = {"word_hashes": words, "characters": list(self._character_ids)}
        config = {"settings": asdict(self.settings), "labels": self.labels, "vocabulary": vocabulary}
        storage.write_json(folder / CONFIG_FILE, _FORMAT_VERSION, config | {"splitting": self.splitting})
        weights = {name: value.cpu().clone() for name, value in self.state_dict().items()}
        weights["words.weight"] = weights["words.weight"][[*range(_RESERVED), *(self._word_ids[key] for key in words)]]
        save_file(weights, folder / "model.safetensors")

    @property
    def classifier(self) -> nn.Linear:
        return self.output

    def relabel(self, labels: Sequence[str], classifier: nn.Linear) -> None:
        self.labels, self.output = list(labels), classifier

    def encode(self, sentences: Sequence[Sequence[str]]) -> list[Windows]:
        """A token is a word: its id, then its characters' ids if they are used."""
        rows = {word: self._row(word) for word in set(chain.from_iterable(sentences))}
        return [
            Windows([np.array([rows[word] for word in sentence], np.int32)], [np.arange(len(sentence), dtype=np.int32)])
            for sentence in sentences
        ]

    def forward(self, batch: Batch) -> Tensor:
        return self.features(**self._padded(batch))

    def layer_stack(self) -> nn.ModuleList:
        return self.layers

    def for_export(self, batch: Batch) -> tuple[nn.Module, dict[str, Tensor]]:
        return _Scores(self).eval(), self._padded(batch)

    def features(self, word_ids: Tensor, spellings: Tensor | None = None) -> Tensor:
        lengths = (word_ids != _PADDING).sum(dim=1, keepdim=True)
        positions = torch.arange(word_ids.shape[1], device=word_ids.device)
        mirrored = torch.where(positions < lengths, lengths - 1 - positions, positions)
        if self.training:
            # Otherwise the vector of the unknown word would never be trained.
            hidden = self._is_rare[word_ids] & (torch.rand(word_ids.shape, device=word_ids.device) < _HIDDEN_SHARE)
            word_ids = word_ids.masked_fill(hidden, _UNKNOWN)
        states = self.words(word_ids)
        if spellings is not None:
            letters = self.characters(spellings)
            trigrams = torch.cat([letters[:, :, :-2], letters[:, :, 1:-1], letters[:, :, 2:]], dim=-1)
            states = torch.cat([states, self.spelling(trigrams).amax(dim=2).tanh()], dim=-1)
        for layer in self.layers:
            states = layer(self.dropout(states) if layer is self.layers[-1] else states, mirrored)
        return self.dropout(states)

    def _padded(self, batch: Batch) -> dict[str, Tensor]:
        rows = batch.by_sentence(batch.tokens).where(batch.words[..., None], _PADDING)
        return {"word_ids": rows[..., 0]} | ({"spellings": rows[..., 1:]} if self.settings.char_features else {})

    def _row(self, word: str) -> list[int]:
        row = [self._word_ids.get(_word_hash(_word_key(word, self.settings)), _UNKNOWN)]
        if not self.settings.char_features:
            return row
        half = _SPELLING_WIDTH // 2 - 1
        kept = word if len(word) <= 2 * half else word[:half] + word[-half:]
        spelling = [_WORD_EDGE, *(self._character_ids.get(character, _UNKNOWN) for character in kept), _WORD_EDGE]
        return row + spelling + [_PADDING] * (_SPELLING_WIDTH - len(spelling))


class _Scores(nn.Module):
    def __init__(self, student: BiLSTMStudent) -> None:
        super().__init__()
        self.student = student

    def forward(self, word_ids: Tensor, spellings: Tensor | None = None) -> Tensor:
        return self.student.classifier(self.student.features(word_ids, spellings))


class _Bidirectional(nn.Module):
    """Two one-way LSTMs, the second over mirrored sentences: exact under padding, and faster than packing."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.rightward = nn.LSTM(input_size, hidden_size, batch_first=True)
        self.leftward = nn.LSTM(input_size, hidden_size, batch_first=True)

    def forward(self, states: Tensor, mirrored: Tensor) -> Tensor:
        def mirror(values: Tensor) -> Tensor:
            return values.gather(1, mirrored[..., None].expand_as(values))

        if states.is_cpu and torch.is_autocast_enabled("cpu") and torch.backends.cpu.get_cpu_capability() != "AVX512":
            states = states.to(torch.get_autocast_dtype("cpu"))  # fp32 would go to oneDNN, which has no bf16 LSTM here
        # Even under bf16 autocast, cuDNN's LSTM would run in fp16, whose gradients underflow without loss scaling.
        with torch.autocast("cuda", enabled=False):
            return torch.cat([self.rightward(states)[0], mirror(self.leftward(mirror(states))[0])], dim=-1)


def read_config(folder: Path) -> dict[str, Any]:
    config = storage.read_json(folder / CONFIG_FILE, _FORMAT_VERSION)
    try:
        return migrations.bilstm_config(config, _word_hash)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{folder}: a damaged model ({error})") from error


def word_counts(sentences: Sequence[Sequence[str]], settings: BiLSTMSettings) -> Counter[str]:
    """How often each word occurs, by its hash, in the order of first use."""
    counts = Counter(_word_key(word, settings) for word in chain.from_iterable(sentences))
    return Counter({_word_hash(word): count for word, count in counts.items()})


def _characters_of(sentences: Sequence[Sequence[str]]) -> set[str]:
    return set(chain.from_iterable(set(chain.from_iterable(sentences))))


def _word_hash(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:16]


def _word_key(word: str, settings: BiLSTMSettings) -> str:
    """Every digit becomes 0. Case is dropped only if the character features still see it."""
    return _DIGIT.sub("0", word.lower() if settings.char_features else word)
