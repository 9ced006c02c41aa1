"""A module per format, each with `matches(source)` and `read(source)`.

One whose files come in groups also has `is_companion(path)`, for those that are read along with another.
"""

from pathlib import Path
from typing import Protocol

from tabs.data.corpus import Sentence
from tabs.data.formats import (
    arrow,
    brackets,
    brat,
    columns,
    conllu,
    delimited,
    docbin,
    hipe,
    json_records,
    ontonotes,
    parallel,
    pubtator,
    rows,
    slashed,
    text,
    webanno,
    xlsx,
)
from tabs.data.source import Source


class Format(Protocol):
    def matches(self, source: Source) -> bool: ...

    def read(self, source: Source) -> list[Sentence]: ...


# Tried in this order: binary formats first, and the least particular last.
FORMATS: dict[str, Format] = {
    "arrow": arrow,
    "xlsx": xlsx,
    "docbin": docbin,
    "brat": brat,
    "parallel": parallel,
    "json": json_records,
    "webanno": webanno,
    "pubtator": pubtator,
    "hipe": hipe,
    "conllu": conllu,
    "brackets": brackets,
    "ontonotes": ontonotes,
    "rows": rows,
    "slashed": slashed,
    "csv": delimited,
    "text": text,
    "conll": columns,
}


def detect(source: Source) -> str:
    return next(name for name, module in FORMATS.items() if module.matches(source))


def is_companion(path: Path, format_name: str | None) -> bool:
    modules = FORMATS.values() if format_name is None else [FORMATS[format_name]]
    return any(module.is_companion(path) for module in modules if hasattr(module, "is_companion"))
