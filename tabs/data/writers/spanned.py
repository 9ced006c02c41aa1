"""An item as annotation tools hold it: a text, and spans of its characters."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tabs.data import schemes
from tabs.data.records import hints
from tabs.data.records.char_spans import split_at_edges
from tabs.data.schemes import Span
from tabs.data.text.words import located, word_offsets
from tabs.data.writers.item import Item, Output

_UNTYPED = "ENTITY"


class Spanned(NamedTuple):
    text: str
    spans: list[Span]  # in Python's offsets
    hints: dict[str, Any]

    def hint_field(self) -> dict[str, Any]:
        return {hints.FIELD: self.hints} if self.hints else {}


def spanned(item: Item, output: Output, spelt: Callable[[str], str] = str.strip) -> Spanned:
    """`spelt` gives the name that the tool can take for a type. Plain tags become a span for each word."""
    text, words = located(item.sentence)
    in_words = schemes.spans(item.tags) if output.has_entities else [Span(t, i, i + 1) for i, t in enumerate(item.tags)]
    kinds = dict.fromkeys(span.type for span in in_words)
    names: dict[str, str] = {}
    for kind in kinds:
        name = spelt(kind) or _UNTYPED
        while name != kind and (name in kinds or name in names.values()):
            name += "_"
        names[kind] = name
    spans = [Span(names[kind], words[first][0], words[end - 1][1]) for kind, first, end in in_words]
    needed = {
        "words": words != split_at_edges(word_offsets(text), spans) and words,
        "types": {name: kind for kind, name in names.items() if name != kind},
        "plain": not output.has_entities,
    }
    return Spanned(text, spans, {name: hint for name, hint in needed.items() if hint})
