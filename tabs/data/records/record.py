"""One record of JSON or of a table."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import filterfalse
from typing import Any

from tabs.data.clues import is_list_of
from tabs.data.corpus import Task
from tabs.data.text.char_spans import Mark

DEEPEST = 4  # how many levels of inner objects are searched
STRING = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_NUMPY_LIST = re.compile(rf"\[\s*+(?:(?:{STRING}|\d++)\s*+)++\]")  # without commas, as `datasets` writes CSV


class Record(dict[str, Any]):
    """Has the record's `own` fields, and those of its inner objects under paths such as fields.text."""

    def __init__(self, own: dict[str, Any], line: int, continues: bool = False, task: Task | None = None) -> None:
        super().__init__(with_paths(own))
        self.own, self.line, self.task = own, line, task
        self.continues = continues  # whether it is a later sentence of a document that the file has as one record
        self.drafts: set[str] = set()  # the fields whose labels nobody has submitted
        self.marks: list[Mark] = []

    def words(self, key: str) -> list[Any]:
        value = self.get(key)
        return value.split() if isinstance(value, str) else value if isinstance(value, list) else []

    def without(self, *keys: str | None) -> dict[str, Any]:
        return {key: value for key, value in self.own.items() if key not in keys}


def with_paths(fields: dict[str, Any], depth: int = DEEPEST) -> dict[str, Any]:
    paths = dict(fields)
    for key, value in fields.items():
        if depth and isinstance(value, dict) and len(str(key)) < 100:  # a long key would be repeated in every path
            paths |= {f"{key}.{path}": inner for path, inner in with_paths(value, depth - 1).items()}
    return paths


def fields_of(records: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Every field of the file, with the first value that is not empty."""
    fields: dict[str, Any] = {}
    for record in records:
        for key in filterfalse(fields.get, record):
            fields[key] = fields.get(key) if record[key] is None else record[key]
    return fields


def spelt_list(cell: str) -> Any:
    """Parses a cell that holds a list in JSON, in Python or as NumPy prints it. Any other cell stays as it is."""
    text = cell.strip()
    if not (text.startswith(("[", "('")) and text.endswith(("]", ")"))):
        return cell
    if _NUMPY_LIST.fullmatch(text):
        text = f"[{','.join(re.findall(STRING + '|[0-9]+', text))}]"
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            with warnings.catch_warnings(action="ignore"):  # about escapes
                value = parse(text)
            return list(value) if isinstance(value, list | tuple) else cell
    return cell


def as_rows(columns: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """Turns columns such as {"start": [0, 9], "end": [4, 12]}, which Parquet often has, into an object for each row."""
    is_even = is_list_of(list(columns.values()), list) and len(set(map(len, columns.values()))) == 1
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)] if is_even else None
