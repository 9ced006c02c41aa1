"""Reads and divides the data as the release that began a run did, since its vocabulary and dev set depend on that."""

import random
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from tabs.data import schemes
from tabs.data.corpus import Corpus, Findings, ReadOptions, Sentence
from tabs.data.schemes import Span
from tabs.data.source import Source
from tabs.data.splits.division import Divide, Splits, divide, with_overlap
from tabs.data.splits.overlap import History, Text
from tabs.data.text.char_spans import Mark, Marked, split_at_edges, to_sentences
from tabs.data.text.cutting import Cut
from tabs.data.text.words import Offsets, word_offsets

_FEW_ITEMS = 20  # a smaller corpus was cut into sentences before some were held out
_HELD_OUT_SHARE = 0.1
_LETTER = r"[[\p{L}\p{N}_[\p{M}&&[\u0300-\uffff]]]--[\u3040-\u30ff\u3400-\u9fff]]"
_FIRST_WORDS = (  # the pattern of a word in version 1
    r"(?V1)https?://\S*[\p{L}\p{N}_/]|(?:[A-Za-z]\.){2,}|\d+(?:[.,:/]\d+)+|['\u2019]s\b"
    rf"|{_LETTER}+(?:(?:-|['\u2019](?!s\b)){_LETTER}+)*|\.\.\.|[^\s\x1c-\x1f][\p{{M}}&&[\u0300-\uffff]]*"
)


def dividing_for(begun_with: Mapping[str, Any] | None) -> Divide:
    return partial(_as_begun, begun_with) if begun_with and begun_with["splitting"] else divide


def _as_begun(
    settings: Mapping[str, Any], corpus: Corpus, named: dict[str, Corpus], seed: int, cut: bool, history: History
) -> Splits:
    """Tries each earlier way of reading, until one gives the stored fingerprints. If none does, the caller says so."""
    import regex

    first_words, tried = regex.compile(_FIRST_WORDS), []
    with_cut_addresses = partial(_with_words, partial(word_offsets, addresses=False))
    with_first_words = partial(_with_words, lambda text: [word.span() for word in first_words.finditer(text)])
    for reading in (with_cut_addresses, with_first_words, _with_plain_tags):
        splits = _by_rows(reading(corpus), {name: reading(other) for name, other in named.items()}, seed, cut, history)
        tried.append(replace(splits, splitting=settings["splitting"]))
        if all(settings[name] == found for name, found in splits.fingerprints().items()):
            return tried[-1]
    return tried[0]


def _with_words(find: Callable[[str], Offsets], corpus: Corpus) -> Corpus:
    if corpus.scheme == schemes.PLAIN:
        return corpus
    return replace(corpus, sentences=[_split_again(item, find) for item in corpus])


def _split_again(item: Sentence, find: Callable[[str], Offsets]) -> Sentence:
    if item.text is None or item.offsets is None:
        return item
    spans = [Span(kind, item.offsets[a][0], item.offsets[b - 1][1]) for kind, a, b in schemes.spans(item.tags)]
    if item.offsets != split_at_edges(word_offsets(item.text), spans):  # the file gave these words
        return item
    marked = Marked(item.text, [Mark(*span) for span in spans], item.line, words=find(item.text), counting="plain")
    (again,) = to_sentences([marked], Source(item.file, b"", ReadOptions(), Findings()))
    return replace(again, fields=item.fields, task=item.task)


def _with_plain_tags(corpus: Corpus) -> Corpus:
    """Tags such as PER and O, without a prefix, were read as plain tags. Today they mark entities."""
    sentences = [replace(item, tags=[tag[2:] or tag for tag in item.tags], written_tags=None) for item in corpus]
    return replace(corpus, sentences=sentences, scheme=schemes.PLAIN)


def _by_rows(corpus: Corpus, named: dict[str, Corpus], seed: int, cut: bool, history: History) -> Splits:
    """Without a dev set, a random tenth of the items was held out, even if training had copies of them."""
    if "dev" not in named:
        items = Cut(corpus.sentences, enabled=cut and len(corpus) < _FEW_ITEMS).pieces
        rows = set(random.Random(seed).sample(range(len(items)), max(1, round(_HELD_OUT_SHARE * len(items)))))
        name = f"{corpus.name} (held out)"
        dev = replace(corpus, name=name, sentences=[items[at] for at in sorted(rows)], findings=Findings())
        named = {"dev": dev} | named
        corpus = replace(corpus, sentences=[item for at, item in enumerate(items) if at not in rows])
    train, scored = list(map(Text.of, corpus)), {name: list(map(Text.of, other)) for name, other in named.items()}
    history = history.recognising(text for texts in (train, *scored.values()) for text in texts)
    return with_overlap(corpus, train, named, scored, history)
