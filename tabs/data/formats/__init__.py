"""A module for each `--format`, with `matches(source)` and `read(source)`.

If a format's files come in groups, `is_companion(path)` says which of them are only read along with another.
"""

from importlib import import_module
from pathlib import Path

from tabs.data.source import Source

# Tried in this order: binary formats first, and the least particular last.
_MARKED = ("arrow", "xlsx", "docbin", "brat", "parallel", "json", "webanno", "pubtator", "hipe", "conllu", "brackets")
_NAMES = (*_MARKED, "ontonotes", "rows", "slashed", "csv", "text", "conll")
FORMATS = {name: import_module(f"{__name__}.{name}") for name in _NAMES}


def detect(source: Source) -> str:
    return next(name for name, module in FORMATS.items() if module.matches(source))


def is_companion(path: Path, format_name: str | None) -> bool:
    modules = FORMATS.values() if format_name is None else [FORMATS[format_name]]
    return any(module.is_companion(path) for module in modules if hasattr(module, "is_companion"))
