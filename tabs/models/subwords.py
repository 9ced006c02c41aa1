"""Splits sentences into windows of sub-words. Every word gets a position, even in a very long sentence."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np

from tabs.data.text.words import Attached
from tabs.models.batch import Windows

_LARGEST_CACHE = 500_000  # words; it bounds the memory when an endless stream is tagged


class WordSplitter:
    def __init__(self, tokenizer: Any, max_positions: int) -> None:
        self._tokenizer = tokenizer
        self._pieces: dict[str | tuple[str], list[int]] = {}  # an attached part's key is a tuple
        probe = tokenizer(["a"], is_split_into_words=True, return_special_tokens_mask=True)
        ids, special = probe["input_ids"], probe["special_tokens_mask"]
        self._prefix, self._suffix = ids[: special.index(0)], ids[len(ids) - special[::-1].index(0) :]
        self._capacity = max_positions - len(self._prefix) - len(self._suffix)
        self._context = self._capacity // 8  # what a window sees of its neighbours, on either side
        self._unknown = [ids[special.index(0)] if tokenizer.unk_token_id is None else tokenizer.unk_token_id]

    def split(self, sentences: Sequence[Sequence[str]]) -> list[Windows]:
        if len(self._pieces) > _LARGEST_CACHE:
            self._pieces.clear()
        keys = [[(word,) if type(word) is Attached else word for word in sentence] for sentence in sentences]
        # Words given one by one are tokenised one by one, so each distinct word is needed only once.
        new = set(chain.from_iterable(keys)) - self._pieces.keys()
        words, attached = [key for key in new if isinstance(key, str)], [key for key in new if isinstance(key, tuple)]
        found = [*self._ids(words), *self._attached_ids([part for (part,) in attached])]
        longest = self._capacity - 2 * self._context
        self._pieces.update(zip(words + attached, (ids[:longest] or self._unknown for ids in found), strict=True))
        return [self._windows([self._pieces[key] for key in sentence]) for sentence in keys]

    def _ids(self, words: list[str]) -> list[list[int]]:
        if not words:
            return []
        return self._tokenizer(
            [[word.encode(errors="replace").decode()] for word in words],  # tokenizers refuse half an emoji
            is_split_into_words=True,
            add_special_tokens=False,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
        )["input_ids"]

    def _attached_ids(self, parts: list[str]) -> list[list[int]]:
        """Tokenises each part behind a dummy character, since some tokenizers would put a space in front of it."""
        stand_ins = ["-" if part[0].isalnum() else "x" for part in parts]
        joined = [before + part for before, part in zip(stand_ins, parts, strict=True)]
        return [
            both[len(before) :] if both[: len(before)] == before else alone
            for before, both, alone in zip(self._ids(stand_ins), self._ids(joined), self._ids(parts), strict=True)
        ]

    def _windows(self, pieces: list[list[int]]) -> Windows:
        starts = [0, *accumulate(map(len, pieces))]
        flat = list(chain.from_iterable(pieces))
        windows, done = Windows([], []), 0
        while done < len(pieces):
            first = bisect_left(starts, starts[done] - self._context)
            end = bisect_right(starts, starts[first] + self._capacity) - 1
            # The last words are left to the next window, which sees what follows them.
            read_until = end if end == len(pieces) else max(done + 1, bisect_left(starts, starts[end] - self._context))
            windows.tokens.append(np.array(self._prefix + flat[starts[first] : starts[end]] + self._suffix, np.int32))
            windows.first_tokens.append(np.array(starts[done:read_until], np.int32) + len(self._prefix) - starts[first])
            windows.ends.append(starts[read_until] + len(self._prefix) - starts[first])
            done = read_until
        return windows
