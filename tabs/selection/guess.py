"""Guesses from words and gold tags alone which sentences the teacher would doubt, to spare the others a scan."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tabs.data.corpus import Sentence

Numbers = NDArray[np.int64]
_LEVELS = 8  # of a count, on a scale of powers of two
_RATE, _FIRST_SQUARE, _WORDS_A_STEP = 0.4, 0.4, 256  # Adagrad's


class Guess:
    """A logistic model of each word's chance to be doubted, which learns from the votes.

    It reads the word's tag together with its shape, its neighbours' tags, how common the word is with that tag and
    with others, and how often that pair was doubted or settled so far. Words are numbered through the corpus.
    """

    def __init__(self, sentences: Sequence[Sentence]) -> None:
        spellings, words = _numbered([word for sentence in sentences for word in sentence.tokens])
        names, tags = _numbered([tag for sentence in sentences for tag in sentence.tags])
        shapes = np.array([word[:1].isupper() + 2 * word.isupper() + 4 * word.isalpha() for word in spellings])[words]
        self._pairs = _joined(words, tags)
        with_tag, with_any = np.bincount(self._pairs)[self._pairs], np.bincount(words)[words]
        ambiguity = np.ceil(2 * np.log2(with_any / with_tag)).astype(np.int64).clip(max=_LEVELS - 1)
        ends = np.cumsum([len(sentence.tokens) for sentence in sentences])
        before, after = np.roll(tags, 1), np.roll(tags, -1)
        before[ends % len(tags)] = after[ends - 1] = len(names)
        features = [_joined(tags, shapes), _joined(tags, before, after), _joined(tags, _level(with_tag), ambiguity)]
        # The weights begin with the bias and those of the counted votes.
        *firsts, size = np.cumsum([1 + _LEVELS**2, *(values.max() + 1 for values in features)])
        self._slots = (np.column_stack(features) + firsts).astype(np.int32)
        self.state: dict[str, Tensor] = {
            "weights": torch.zeros(size, dtype=torch.float64),
            "squares": torch.full((size,), _FIRST_SQUARE, dtype=torch.float64),
            "votes": torch.zeros(self._pairs.max() + 1, 2, dtype=torch.int64),  # settled, doubted
        }

    def chances(self, words: Numbers) -> NDArray[np.float64]:
        return self._chances(self._slots_of(words))

    def learn(self, words: Numbers, doubted: NDArray[np.bool_]) -> None:
        weights, squares = self.state["weights"].numpy(), self.state["squares"].numpy()
        slots = self._slots_of(words)
        for start in range(0, len(words), _WORDS_A_STEP):
            part = slice(start, start + _WORDS_A_STEP)
            errors = self._chances(slots[part]) - doubted[part]
            gradient = np.bincount(slots[part].ravel(), errors.repeat(slots.shape[1]), len(weights))
            squares += gradient**2
            weights -= _RATE * gradient / np.sqrt(squares)
        np.add.at(self.state["votes"].numpy(), (self._pairs[words], doubted.astype(np.int64)), 1)

    def _slots_of(self, words: Numbers) -> Numbers:
        settled, doubted = _level(1 + self.state["votes"].numpy()[self._pairs[words]]).T
        return np.column_stack([np.zeros_like(words), 1 + settled * _LEVELS + doubted, self._slots[words]])

    def _chances(self, slots: Numbers) -> NDArray[np.float64]:
        return 1 / (1 + np.exp(-self.state["weights"].numpy()[slots].sum(axis=1)))


def _numbered(texts: list[str]) -> tuple[list[str], Numbers]:
    """The distinct texts, and each text's place among them."""
    places: dict[str, int] = {}
    numbers = np.array([places.setdefault(text, len(places)) for text in texts], np.int64)
    return list(places), numbers


def _joined(*columns: Numbers) -> Numbers:
    """A number for each combination that occurs."""
    return np.unique(np.ravel_multi_index(columns, [column.max() + 1 for column in columns]), return_inverse=True)[1]


def _level(counts: Numbers) -> Numbers:
    return np.log2(counts).astype(np.int64).clip(max=_LEVELS - 1)
