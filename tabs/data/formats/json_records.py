"""JSON and JSON Lines: lists of words and tags, or text with character spans."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tabs.data.corpus import Sentence
from tabs.data.records import as_record, from_records
from tabs.data.source import Source
from tabs.data.span_records import is_task, text_field

_FIRST_STRING = r'"(?:[^"\\\n]|\\.)*+"\s*+,\s*+'
_OPENING = re.compile(
    rf'\s*+(?:(?:\[\s*+){{0,2}}+(?:{_FIRST_STRING})?\{{\s*+"[^"\n]*"\s*:|(?:\[\s*+){{1,3}}+{_FIRST_STRING}["\[])'
)
_PAIR = re.compile(r'\[\s*"')
_PREAMBLE = re.compile(r"((//|#|```).*\n)?")
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()


def matches(source: Source) -> bool:
    # Also below a comment or a code fence, so that the error is about JSON.
    return _OPENING.match(source.text, _PREAMBLE.match(source.text).end()) is not None  # type: ignore[union-attr]


def read(source: Source) -> list[Sentence]:
    records = ((line, part) for line, record in _records(source) for part in _sentences_of(as_record(record)))
    return from_records(records, source.name, source.options, source.findings)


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
        yield from ((source.line_offset + line, record) for record in ([value] if in_list else _unwrapped(value)))
        at = skip_space(at)
        at = skip_space(at + (in_list and text.startswith(",", at)))
    if in_list:
        raise source.error(line, "not valid JSON: the list is never closed")


def _unwrapped(value: Any) -> list[Any]:
    """The records of {"data": [records]}, of {"tokens": [[words]], "tags": [[tags]]}, or the one that it is."""
    lists = (
        {key: item for key, item in value.items() if isinstance(item, list) and item} if isinstance(value, dict) else {}
    )
    if "classes" in lists and "annotations" in lists:  # spaCy's pairs, with null for a text that was passed over
        return [pair for pair in lists["annotations"] if pair is not None]
    if not lists or is_task(as_record(value)) or {"annotations", "paragraphs"} & set(value):
        return [value]
    if text_field({key: "" if item is None else item for key, item in value.items()}):
        return [value]
    if len(lists) == 1 and isinstance((only := next(iter(lists.values())))[0], dict):
        return only
    if all(isinstance(item[0], list) for item in lists.values()) and len(set(map(len, lists.values()))) == 1:
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    return [value]


def _sentences_of(record: Any) -> list[Any]:
    """spaCy 2 nests them in paragraphs, with an object for each word."""
    try:
        rows = [sentence["tokens"] for paragraph in record["paragraphs"] for sentence in paragraph["sentences"]]
        return [{"tokens": [word["orth"] for word in row], **_tag_columns(row)} for row in rows]
    except (KeyError, TypeError, AttributeError):
        return [record]


def _tag_columns(words: list[dict[str, Any]]) -> dict[str, list[Any] | None]:
    """None for a sentence with a word that nobody labelled, which spaCy marks by a dash."""
    columns = {name: [word.get(name) for word in words] for name in ("pos", "tag", "ner")}
    return {name: None if None in tags or (name == "ner" and "-" in tags) else tags for name, tags in columns.items()}
