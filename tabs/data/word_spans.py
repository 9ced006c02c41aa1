"""Records with a list of words, and spans that count those words, as GLiNER and SpERT have them."""

from collections.abc import Iterator
from typing import Any

from tabs.data import span_records
from tabs.data.char_spans import tags_from
from tabs.data.corpus import Findings, ReadOptions
from tabs.data.schemes import Span
from tabs.data.table import names_tags, plain_name
from tabs.errors import InputError

Objects = list[tuple[int, dict[str, Any]]]  # each with its line


def span_field(records: Objects, options: ReadOptions) -> str | None:
    """The field with spans, as in GLiNER's files, unless there is a list of tags."""
    filled = (record for _, record in records if any(isinstance(value, list) and value for value in record.values()))
    first, asked = next(filled, records[0][1]), options.tag_column
    if asked is None and {"tokenized_text", "ner"} <= set(first):
        asked = "ner"  # GLiNER's label lists the types to look for
    for key, value in first.items():
        is_tags = names_tags(key) if asked is None else plain_name(key) == plain_name(asked)
        if is_tags and isinstance(value, list) and value and not isinstance(value[0], list | tuple | dict):
            return None
    fields = (span_records.span_field(record, asked) for _, record in records)
    return next((key for key, (_, record) in zip(fields, records, strict=True) if key and record[key]), None)


def _edges(records: Objects, words: str, spans: str) -> Iterator[tuple[int, int, int]]:
    """Each span's start and end, and the number of words in its record."""
    for _, record in records:
        for span in record[spans] if isinstance(record.get(spans), list) else []:
            start, end, _ = span_records.parts(span)
            if type(start) is type(end) is int and isinstance(record.get(words), list):
                yield start, end, len(record[words])


def counts_characters(records: Objects, words: str, spans: str) -> bool:
    has_text = span_records.text_field(records[0][1]) is not None
    return has_text and any(end > length for _, end, length in _edges(records, words, spans))


def end_shift(records: Objects, words: str, spans: str, file: str, options: ReadOptions) -> int:
    """1 where a span's end is its last word, and 0 where it is the word after that."""
    if options.offsets is not None:
        return int(options.offsets == "inclusive")
    edges = list(_edges(records, words, spans))
    if words == "tokenized_text" or any(start == end for start, end, _ in edges):
        return 1
    if any(end == length for _, end, length in edges) or len(edges) >= 50:  # so many, and none of one word
        return 0
    raise InputError(
        f"{file}:{records[0][0]}: is the end of a span in {spans!r} its last word, or the one after that? "
        "Say which with --offsets inclusive or --offsets plain"
    )


def tags_of(spans: Any, last: int, length: int, place: str, findings: Findings) -> list[str]:
    if not isinstance(spans, list):
        raise InputError(f"{place}: expected a list of spans, got {spans!r:.60}")
    entities = []
    for mark in (mark for span in spans for mark in span_records.marks_of(span, place, findings)):
        if not 0 <= mark.start <= mark.end + last <= length:
            raise InputError(f"{place}: the span from {mark.start} to {mark.end} is outside its {length} words")
        entities.append(Span(mark.type, mark.start, mark.end + last))
    return tags_from(sorted(entities, key=lambda entity: entity.start - entity.end), length, place, findings)
