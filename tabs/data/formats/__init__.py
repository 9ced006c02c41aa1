"""A module per format, each with `matches(source)` and `read(source)`."""

from typing import Protocol

from tabs.data.corpus import Sentence
from tabs.data.formats import arrow, brackets, columns, conllu, delimited, json_records, slashed, text, xlsx
from tabs.data.source import Source


class Format(Protocol):
    def matches(self, source: Source) -> bool: ...

    def read(self, source: Source) -> list[Sentence]: ...


# Tried in this order: binary formats first, and the least particular last.
FORMATS: dict[str, Format] = {
    "arrow": arrow,
    "xlsx": xlsx,
    "json": json_records,
    "conllu": conllu,
    "brackets": brackets,
    "slashed": slashed,
    "csv": delimited,
    "text": text,
    "conll": columns,
}


def detect(source: Source) -> str:
    return next(name for name, module in FORMATS.items() if module.matches(source))
