"""What is to be tagged, from texts, words, or anything that `tabs.read` takes."""

import os
from collections.abc import Iterable, Sized
from typing import Any

from tabs.data.api import Data, announce, as_corpus, is_table, plain_list
from tabs.data.corpus import ReadOptions, Sentence
from tabs.data.text.words import from_text
from tabs.errors import InputError

_NAME = "inputs"


def as_sentences(source: Data) -> list[Sentence]:
    """One for each item, also for an empty one."""
    if isinstance(source, os.PathLike) or is_table(source):
        return [] if isinstance(source, Sized) and not len(source) else _read(source)
    if not isinstance(source, Iterable):
        raise InputError(f"{_NAME}: expected a text, a table or a list, got {type(source).__name__}")
    items = list(source)
    found = list(map(_as_it_is, items))
    # Records are read together, since the reader settles its choices once for all of them.
    others = [item for item, sentence in zip(items, found, strict=True) if sentence is None]
    read = _read(others) if others else []
    if len(read) != len(others):
        raise InputError(f"{_NAME}: {len(others)} records hold {len(read)} sentences; read them with tabs.read first")
    in_order = iter(read)
    return [sentence or next(in_order) for sentence in found]


def _as_it_is(item: Any) -> Sentence | None:
    if isinstance(item, Sentence):
        return item
    if isinstance(item, str):
        return from_text(item)
    words = plain_list(item)
    if isinstance(words, list) and all(isinstance(word, str) for word in words):
        return Sentence(words, [])
    has_numbers = isinstance(words, list) and any(isinstance(word, int | float | None) for word in words)
    if isinstance(item, Iterable) and not has_numbers:
        return None
    raise InputError(f"each input must be a text or a list of words, or a record, got {item!r:.60}")


def _read(source: Data) -> list[Sentence]:
    corpus = as_corpus(source, ReadOptions(needs_tags=False), _NAME)
    announce(corpus)
    return corpus.sentences
