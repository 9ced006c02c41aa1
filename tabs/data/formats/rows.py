"""Spreadsheets with a sentence or a document in each row, such as Label Studio's CSV export.

A cell may hold a text with line breaks, a list, tags between spaces, or spans as JSON.
"""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice, product
from typing import Any

from tabs.data.clues import (
    holds_tags,
    holds_words,
    looks_like_tag,
    mostly,
    names_predictions,
    names_tags,
    names_words,
    plain_name,
    text_field,
)
from tabs.data.corpus import MAX_LINE_CHARACTERS, ReadOptions, Sentence
from tabs.data.records.record import STRING, spelt_list
from tabs.data.records.record_fields import as_list
from tabs.data.records.sentences import from_records
from tabs.data.schemes import is_entity_tag
from tabs.data.source import Source
from tabs.data.tables.sheet import HEADER_WITHIN, Row, count_titles

_OPENING, _SAMPLE = 2**18, 50  # the characters and the rows that the layout is told by
_WIDEST = 8  # columns; without a header each pair is tried as words and tags, which is slow for more
_LONGEST_NAME = 59  # characters; a longer cell is a text, and its row no header
_EXCEL_HINT = re.compile(r"sep=.\r?\n")
_LIST_START = re.compile(rf"\[{STRING},\s*['\"]")
_WHOLE_NUMBER = re.compile(r"0|[1-9]\d{0,17}")


def matches(source: Source) -> bool:
    return _dialect(source) is not None


def read(source: Source) -> list[Sentence]:
    if (found := _dialect(source)) is None:
        raise source.error(1, "no header names a text, and no two columns hold a sentence's words and its tags")
    delimiter, start, names = found
    return from_rows(_rows(source, source.original, delimiter), start, names, source)


def _dialect(source: Source) -> tuple[str, int, list[str]] | None:
    opening, is_csv = source.original[:_OPENING], source.name.lower().endswith(".csv")
    for delimiter in (source.options.delimiter or "\t,;|").replace(" ", ""):
        if delimiter in opening or (is_csv and delimiter == ","):
            rows = [row for _, row in _rows(source, opening, delimiter, HEADER_WITHIN + _SAMPLE)]
            if found := layout(rows, source.options, is_table=is_csv and delimiter == ","):
                return delimiter, *found
    return None


def _rows(source: Source, text: str, delimiter: str, most: int | None = None) -> list[Row]:
    """In a tab-separated file that is not valid CSV, a quotation mark is a word: a sentence may start with one."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    text = text.removeprefix("\ufeff")
    text = _EXCEL_HINT.sub("\n", text, count=1) if text.startswith("sep=") else text
    is_strict = delimiter == "\t" or most is None
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=is_strict, quoting=quoting)
        rows, line = [], 1
        try:
            for row in islice(reader, most):
                rows.append((line, row))
                line = reader.line_num + 1
            return rows
        except csv.Error as error:
            if most is not None and len(text) >= _OPENING - 1 and "end of data" in str(error):
                return rows
            if delimiter != "\t" or quoting == csv.QUOTE_NONE:
                raise source.error(line, "a quoted cell is not closed, or is too long; fix it") from error
    return []


def layout(rows: Sequence[list[str]], options: ReadOptions, *, is_table: bool = False) -> tuple[int, list[str]] | None:
    """Finds the first row of data and the columns' names. Returns None if each row holds only one word.

    `is_table` says that the file cannot be raw text, so that one column is enough.
    """
    for at, cells in enumerate(rows[:HEADER_WITHIN]):
        texts = [column for column, name in enumerate(cells) if text_field({name: ""}, options.word_column)]
        body = [row for row in rows[at + 1 : at + _SAMPLE] if any(row)]
        is_wide = len(cells) > 1 or (is_table and at == 0 and not options.needs_tags)
        if texts and is_wide and body and all(_could_be_name(name, options) for name in cells):
            # A table with a word in each row may have a column for its sentence too, so all must hold several words.
            spaced = [sum(map(holds_words, _column(body, column))) for column in texts]
            has_lists = any(isinstance(spelt_list(cell), list) and len(cell) > 2 for row in body for cell in row)
            if has_lists or 2 * min(spaced) > len(body):
                others = (_column(body, column) for column in range(len(body[0])) if column not in texts)
                return (at + 1, list(map(str.strip, cells))) if has_lists or not any(map(holds_tags, others)) else None
    body = [row for row in rows[:_SAMPLE] if any(cell.strip() for cell in row)]
    columns = range(min(len(body[0]), _WIDEST) if body else 0)
    for tags, words in product(reversed(columns), columns):
        pairs = [_words_and_tags(*cells) for cells in zip(_column(body, words), _column(body, tags), strict=True)]
        if words != tags and mostly(len(tokens) == len(found) > 1 and _are_tags(found) for tokens, found in pairs):
            first = "".join(body[0][tags : tags + 1]).split()
            has_header = len(first) == 1 and not _are_tags(_words_and_tags("", first[0])[1])
            names = [name.strip() if has_header else f"column_{at}" for at, name in enumerate(body[0])]
            # Other names, such as "input" and "output", would not show which columns these are.
            names[words] = "text"
            names[tags] = names[tags] if any(map(names_tags, names)) or names_predictions(names[tags]) else "tags"
            return rows.index(body[0]) + 1 if has_header else 0, names
    return None


def from_rows(rows: Sequence[Row], start: int, names: list[str], source: Source) -> list[Sentence]:
    count_titles(rows[: max(0, start - 1)], source)
    word, tag = (None if at is None else names[at] for at in source.asked_columns(names))
    source = source.with_options(word_column=word, tag_column=tag)
    options, records = source.options, []
    for line, cells in rows[start:]:
        if any(cells[len(names) :]):
            raise source.error(line, f"{len(cells)} cells where other rows have {len(names)}; fix it")
        if [cell.strip() for cell in cells] == names:
            source.count("repeated header, skipped", line)
        elif options.needs_tags and len(names) > 2 and any(cells[:1]) and not any(cells[1:]):
            source.count("row with only its first cell, such as a total, skipped", line)
        elif any(cell.strip() for cell in cells):
            padded = zip(names, [*cells, *[""] * len(names)], strict=False)
            record = {name: _field(name, cell, options) for name, cell in padded if name}
            for name, value in record.items():
                if isinstance(value, str) and _LIST_START.match(value) and names_words(name):
                    raise source.error(line, f"the list in {name!r} is cut short or wrongly quoted; fix it")
            records.append((line, record))
    return from_records(records, source, {})


def _could_be_name(cell: str, options: ReadOptions) -> bool:
    is_prose = not options.needs_tags and cell.startswith(" ") and " " in cell.strip()  # as in "Body, mind and soul"
    return len(cell) <= _LONGEST_NAME and not cell.startswith("[") and not is_prose


def _column(rows: Sequence[list[str]], column: int) -> list[str]:
    return ["".join(row[column : column + 1]) for row in rows]


def _words_and_tags(words: str, tags: str) -> tuple[list[Any], list[Any]]:
    tokens, found = spelt_list(words), spelt_list(tags)
    return words.split() if tokens is words else tokens, as_list(tags) if found is tags else found


def _are_tags(tags: list[Any]) -> bool:
    return all(isinstance(tag, str) and (is_entity_tag(tag) or looks_like_tag(tag)) for tag in tags)


def _field(name: str, cell: str, options: ReadOptions) -> Any:
    if plain_name(name) == "id" and _WHOLE_NUMBER.fullmatch(cell):
        return int(cell)
    value = spelt_list(cell)
    is_words = not isinstance(value, list) or all(isinstance(word, str) for word in value)
    if not is_words and text_field({name: ""}, options.word_column):
        return cell  # a text such as [1]
    return value if cell.strip() or not names_tags(name) else None
