"""Records with a list of words, and spans that count those words, as GLiNER and SpERT have them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tabs.data import span_records
from tabs.data.char_spans import Mark, tags_from
from tabs.data.corpus import Findings, ReadOptions
from tabs.data.schemes import Span
from tabs.data.span_records import Objects
from tabs.data.words import aligned, word_offsets
from tabs.errors import InputError


def _marks(records: Objects, file: str, words: str, spans: str) -> Iterator[tuple[Mark, list[str], dict[str, Any]]]:
    """Each span, with its record's words and its record."""
    for line, record in records:
        place, tokens = f"{file}:{line}", list(map(str, record[words])) if isinstance(record.get(words), list) else []
        with suppress(InputError):  # reported when the tags are read, if they are needed
            for span in span_records.spans_of(record, spans, place) or ():
                yield from ((mark, tokens, record) for mark in span_records.marks_of(span, place, Findings()))


def counts_characters(records: Objects, file: str, words: str, spans: str) -> bool:
    """Whether more spans start at a word of the text than lie within the list of words."""
    text = span_records.text_field(span_records.fields_of(records))
    marks = list(_marks(records, file, words, spans)) if text else []
    in_words = sum(mark.end <= len(tokens) for mark, tokens, _ in marks)
    if text is None or in_words == len(marks):
        return False
    in_text = 0
    for mark, tokens, record in marks:
        own = str(record.get(text))
        in_text += any(start == mark.start for start, _ in aligned(tokens, own) or word_offsets(own))
    return in_text > in_words or 2 * in_words < len(marks)


def end_shift(records: Objects, file: str, words: str, spans: str, options: ReadOptions) -> int:
    """1 where a span's end is its last word, and 0 where it is the word after that. No one span decides for many."""
    if options.offsets is not None:
        return int(options.offsets == "inclusive")
    marks = [(mark, tokens) for mark, tokens, _ in _marks(records, file, words, spans)]
    quoted = [sum(_is_quoted(mark, tokens[mark.start : mark.end + last]) for mark, tokens in marks) for last in (0, 1)]
    if quoted[0] != quoted[1]:
        return int(quoted[1] > quoted[0])
    # Each reading makes some spans impossible: the one leaves them empty, the other runs past the last word.
    empty = sum(mark.start == mark.end for mark, _ in marks)
    at_the_end = sum(mark.end == len(tokens) for mark, tokens in marks)
    if words == "tokenized_text" or (empty > max(1, at_the_end) and 5 * empty >= len(marks)):
        return 1
    # So many, and none of one word. That shows nothing where the words are characters, as few entities are just one.
    are_many = len(marks) >= 50 and any(len(word) > 1 for _, tokens in marks for word in tokens)
    if at_the_end > empty or (are_many and not empty):
        return 0
    raise InputError(
        f"{file}:{records[0][0]}: is the end of a span in {spans!r} its last word, or the one after that? "
        "Say which with --offsets inclusive or --offsets plain"
    )


def _is_quoted(mark: Mark, words: list[str]) -> bool:
    return mark.quoted is not None and "".join(mark.quoted.split()) == "".join(words)


def tags_of(spans: list[Any], last: int, length: int, place: str, findings: Findings) -> list[str]:
    entities = []
    for mark in (mark for span in spans for mark in span_records.marks_of(span, place, findings)):
        if not 0 <= mark.start <= mark.end + last <= length:
            raise InputError(f"{place}: the span from {mark.start} to {mark.end} is outside its {length} words")
        entities.append(Span(mark.type, mark.start, mark.end + last))
    return tags_from(sorted(entities, key=lambda entity: entity.start - entity.end), length, place, findings)
