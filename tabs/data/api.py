"""`tabs.read`, and the input of `predict`: sentences from a path, or from objects that are already in memory."""

import logging
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from typing import Any

from tabs import keywords
from tabs.data import schemes
from tabs.data.corpus import Corpus, Findings, ReadOptions, Sentence
from tabs.data.formats import FORMATS, arrow
from tabs.data.reading import Held, checked, read_corpus
from tabs.data.records.record import spelt_list
from tabs.data.records.sentences import from_records
from tabs.data.source import Source
from tabs.data.text.char_spans import COUNTINGS
from tabs.data.text.words import from_text
from tabs.errors import InputError
from tabs.storage import user_path

Data = str | os.PathLike[str] | Corpus | Iterable[Any]
READING_KEYWORDS = [name for name in keywords.names(ReadOptions) if name != "needs_tags"]
_log = logging.getLogger(__name__)


def read(source: Data, **options: Any) -> Corpus:
    """Reads tagged sentences. What the reader chose or fixed is logged as a warning.

    Args:
        source: a file, a folder, "hf:NAME:SPLIT", a `datasets.Dataset`, a DataFrame, or a list of sentences, each as
            `{"tokens": ..., "tags": ...}`, as `(words, tags)` or as `[(word, tag), ...]`.
        options: the reading flags with underscores, such as `tag_column=3` or `encoding="latin-1"`.

    Returns:
        A sequence of sentences, each with `tokens` and `tags`. Entity tags are in IOB2. A slice is a corpus too.
        A sentence's `text` and `fields` hold the original text, and the id and metadata, where the source has them.

    Example:
        >>> import tabs
        >>> tabs.read([(["Ada", "left"], ["S-PER", "O"])])[0].tags
        ['B-PER', 'O']
    """
    corpus = as_corpus(source, read_options(keywords.given(options, READING_KEYWORDS)), "sentences")
    announce(corpus)
    return corpus


def read_options(given: Mapping[str, Any]) -> ReadOptions:
    columns = {name: str(value) for name, value in given.items() if name.endswith("_column") and type(value) is int}
    options = keywords.filled(ReadOptions, {**given, **columns})
    for name, choices in (("format", FORMATS), ("scheme", [*schemes.SCHEMES, schemes.PLAIN]), ("offsets", COUNTINGS)):
        if getattr(options, name) is not None:
            keywords.check_choice(name, getattr(options, name), choices)
    if options.span_fields is not None and options.span_fields.count(",") not in (1, 2):
        raise InputError(f"span_fields must be START,END,LABEL or POSITIONS,LABEL; got {options.span_fields!r:.60}")
    return replace(options, delimiter=None if options.delimiter is None else delimiter(options.delimiter))


def delimiter(text: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(character) != 1 or character in '\r\n"':
        raise InputError(f"{text!r} is not tab, space or one character")
    return character


def as_corpus(
    source: Data, options: ReadOptions, name: str, findings: Findings | None = None, held: Held | None = None
) -> Corpus:
    """Messages about sentences in memory use `name` in place of a file, and their number in place of a line."""
    if isinstance(source, Corpus):
        if not source:
            raise InputError(f"{name}: no sentences")
        return replace(source, findings=Findings())  # its findings were logged when it was read
    if isinstance(source, str | os.PathLike):
        path = os.fspath(source)
        return read_corpus(str(user_path(path)) if path.startswith("~/") else path, options, findings, held)
    if isinstance(source, Mapping):
        raise InputError(f"{name}: holds {', '.join(map(str, source)):.80}; pass one split, or a list of sentences")
    if not isinstance(source, Iterable):
        raise InputError(f"{name}: expected a path, a Dataset or a list of sentences, got {type(source).__name__}")
    corpus = Corpus(name, [], "python", "utf-8", schemes.PLAIN, findings or Findings())
    in_memory = Source(name, b"", options, corpus.findings)
    if hasattr(source, "with_format"):
        corpus.sentences = arrow.from_dataset(source, in_memory)
    else:
        items = _frame_records(source) if is_table(source) else list(source)
        corpus.sentences = from_records(enumerate(_records(items), 1), in_memory, {})
        for read in corpus.sentences:  # a sentence from a corpus keeps its text, by which it is scored
            if isinstance(given := items[read.line - 1], Sentence):
                read.text, read.offsets, read.joins = given.text, given.offsets, given.joins
    return checked(corpus, options)


def announce(corpus: Corpus) -> None:
    for line in corpus.findings.lines():
        _log.warning("%s: %s", corpus.name, line)


def is_table(source: object) -> bool:
    """Whether it is a `datasets.Dataset` or a DataFrame."""
    return hasattr(source, "with_format") or hasattr(source, "itertuples")


def warn_if_already_read(given: Mapping[str, Any], *sources: Data | None) -> None:
    if all(isinstance(source, Corpus | None) for source in sources):
        for name in (name for name in READING_KEYWORDS if name in given):
            warnings.warn(f"{name} does nothing to a corpus that is already read; give it to tabs.read", stacklevel=3)


def plain_list(value: Any) -> Any:
    """Copies a list or an array, which the caller may change later, into Python's own numbers and strings."""
    value = value.tolist() if hasattr(value, "tolist") else value  # an array of arrays gives a list of arrays
    if isinstance(value, tuple | list):
        return [part.tolist() if hasattr(part, "tolist") else part for part in value]
    return value


def _records(items: list[Any]) -> Iterator[Any]:
    if _are_tagged_words(items):
        items = [([word for word, _ in item], [tag for _, tag in item]) for item in items]
    for item in items:
        if isinstance(item, Sentence):
            item = item.tokens, item.tags
        if isinstance(item, tuple | list) and len(item) == 2 and not any(isinstance(part, str) for part in item):
            item = dict(zip(("tokens", "tags"), item, strict=True))
        yield {str(key): plain_list(item[key]) for key in item} if isinstance(item, Mapping) else plain_list(item)


def _are_tagged_words(items: list[Any]) -> bool:
    """Whether each sentence is a list of (word, tag), as in NLTK. One of two words looks like (words, tags) too."""
    if not all(isinstance(item, list) for item in items):
        return False
    words = [word for item in items for word in item]
    are_pairs = all(isinstance(word, tuple | list) and len(word) == 2 and isinstance(word[0], str) for word in words)
    return are_pairs and (any(len(item) != 2 for item in items) or all(isinstance(word, tuple) for word in words))


def as_sentences(source: Data) -> list[Sentence]:
    """Reads the input of `predict`. Each item gives one sentence, even if it is empty."""
    if isinstance(source, os.PathLike) or is_table(source):
        return [] if isinstance(source, Sized) and not len(source) else _read(source)
    if not isinstance(source, Iterable):
        raise InputError(f"inputs: expected a text, a table or a list, got {type(source).__name__}")
    items = list(source)
    found = list(map(_as_it_is, items))
    # Records are read together, since the reader settles its choices once for all of them.
    others = [item for item, sentence in zip(items, found, strict=True) if sentence is None]
    read = _read(others) if others else []
    if len(read) != len(others):
        raise InputError(f"inputs: {len(others)} records hold {len(read)} sentences; read them with tabs.read first")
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
    corpus = as_corpus(source, ReadOptions(needs_tags=False), "inputs")
    announce(corpus)
    return corpus.sentences


def _frame_records(frame: Any) -> list[dict[str, Any]]:
    """Missing values become None. A DataFrame that was loaded from CSV has its lists as text, which is parsed."""
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    for name in records[0] if records else ():
        filled = [record for record in records if record[name] is not None]
        if all(isinstance(record[name], str) and isinstance(spelt_list(record[name]), list) for record in filled):
            for record in filled:
                record[name] = spelt_list(record[name])
    return records
