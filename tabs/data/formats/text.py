"""Raw text to be tagged: a sentence or a document a line."""

from tabs.data.corpus import Sentence
from tabs.data.schemes import is_span_tag
from tabs.data.source import Source
from tabs.data.table import looks_like_tag
from tabs.data.words import word_offsets

_MANY_LINES = 20


def matches(source: Source) -> bool:
    """Whatever does not show a column of tags, or a word a line with blank lines between sentences."""
    if source.options.needs_tags or source.options.tag_column or source.options.word_column:
        return False
    rows = [line.split() for line in source.opening if not line.startswith("-DOCSTART-")]
    if all(len(row) == 1 for row in rows):
        return "\n\n" not in source.text.strip()
    even = len({len(row) for row in rows}) == 1
    if len(rows) > 1 and even and all(" " not in line.strip() for line in source.opening):  # so tabs part them
        return False
    tagged = sum(_shows_a_tag(row, among=len(rows)) for row in rows)
    even |= all("\t" in line for line in source.opening)
    has_letters = any(row[-1][0].isalpha() or row[0] == "O" for row in rows)
    return not (
        has_letters and len(rows) > 1 and 10 * tagged > (6 if even else 9) * len(rows) and max(map(len, rows[-5:])) < 7
    )


def _shows_a_tag(row: list[str], among: int) -> bool:
    """Prose too starts with "I" and ends in "IBM", so a last word in capitals counts only among many such lines."""
    if len(row) < 2:
        return False
    if any(cell == "O" or (len(cell) > 1 and is_span_tag(cell)) for cell in (row[0], row[-1])):
        return True
    return all(map(looks_like_tag, row[-1:] if among >= _MANY_LINES else row[1:]))


def read(source: Source) -> list[Sentence]:
    if source.options.needs_tags:
        raise source.error(1, "raw text has no tags")
    lines = source.lines[:-1] if source.lines[-1] == "" else source.lines
    return [from_text(line, source.line_offset + number, source.name) for number, line in enumerate(lines, 1)]


def from_text(text: str, line: int = 0, file: str = "") -> Sentence:
    offsets = word_offsets(text)
    return Sentence([text[start:end] for start, end in offsets], [], line, file, text, offsets)
