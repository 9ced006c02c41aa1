"""A module per format, each with `matches(source)` and `read(source)`."""

from typing import Protocol

from tabs.data.corpus import Sentence
from tabs.data.formats import arrow, brackets, columns, conllu
from tabs.data.source import Source


class Format(Protocol):
    def matches(self, source: Source) -> bool: ...

    def read(self, source: Source) -> list[Sentence]: ...


# Tried in this order: binary formats first, and the least particular last.
FORMATS: dict[str, Format] = {
    "arrow": arrow,
    "conllu": conllu,
    "brackets": brackets,
    "conll": columns,
}
