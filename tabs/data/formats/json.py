"""JSON and JSON Lines: lists of words and tags, or text with character spans."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tabs.data.corpus import Sentence
from tabs.data.records.sentences import from_records
from tabs.data.source import Source

_FIRST_STRING = r'"(?:[^"\\\n]|\\.)*+"\s*+,\s*+'
_OF_OBJECTS = rf'(?:\[\s*+){{0,2}}+(?:{_FIRST_STRING})?\{{\s*+"[^"\n]*"\s*:'
_OPENING = re.compile(rf'\s*+(?:{_OF_OBJECTS}|(?:\[\s*+){{1,3}}+{_FIRST_STRING}["\[])')
_PAIR = re.compile(r'\[\s*"')
_PREAMBLE = re.compile(r"((//|#|```).*\n)?")
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()


def matches(source: Source) -> bool:
    # Also below a comment or a code fence, so that the error is about JSON.
    return _OPENING.match(source.text, _PREAMBLE.match(source.text).end()) is not None  # type: ignore[union-attr]


def read(source: Source) -> list[Sentence]:
    return from_records(_records(source), source, {})


def _records(source: Source) -> Iterator[tuple[int, Any]]:
    """Decodes one value at a time, so that each record knows its line."""
    text, line, counted = source.text, 1, 0

    def skip_space(at: int) -> int:
        return _SPACE.match(text, at).end()  # type: ignore[union-attr]

    at = skip_space(0)
    in_list = text.startswith("[", at) and not _PAIR.match(text, at)
    at = skip_space(at + in_list)
    while at < len(text):
        line, counted = line + text.count("\n", counted, at), at
        if in_list and text[at] == "]" and skip_space(at + 1) == len(text):
            return
        try:
            value, at = _DECODER.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            cause = "nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", "a huge number")
            raise source.error(getattr(error, "lineno", line), f"not valid JSON: {cause}") from error
        yield line, value
        at = skip_space(at)
        at = skip_space(at + (in_list and text.startswith(",", at)))
    if in_list:
        raise source.error(line, "not valid JSON: the list is never closed")
