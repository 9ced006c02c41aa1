"""Spreadsheets with a sentence or a document a row, whose cells hold text, lists, spaced tags or spans as JSON."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tabs.data.column_choice import find_column, looks_like_tag, names_tags, names_words, plain_name
from tabs.data.corpus import ReadOptions, Sentence
from tabs.data.records import from_records, split_tags
from tabs.data.sanity_checks import holds_words
from tabs.data.schemes import is_span_tag, usual_spelling
from tabs.data.sheet import HEADER_WITHIN, Row
from tabs.data.source import Source
from tabs.data.span_records import text_field

_STRING = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_NUMPY_LIST = re.compile(rf"\[\s*+(?:(?:{_STRING}|\d++)\s*+)++\]")  # without commas, as `datasets` writes CSV
_LIST_START = re.compile(rf"\[{_STRING},\s*['\"]")
_WHOLE_NUMBER = re.compile(r"0|[1-9]\d{0,17}")


def layout(rows: Sequence[list[str]], options: ReadOptions, *, is_table: bool = False) -> tuple[int, list[str]] | None:
    """Where the rows start and what their columns are called. None if each holds no more than a word.

    `is_table` says that this is no raw text, so that one column is enough.
    """
    for at, cells in enumerate(rows[:HEADER_WITHIN]):
        texts = [column for column, name in enumerate(cells) if _names_text(name, options)]
        body = [row for row in rows[at + 1 : at + 50] if any(row)]
        is_wide = len(cells) > 1 or (is_table and at == 0 and not options.needs_tags)
        if texts and is_wide and body and all(_could_be_name(name, options) for name in cells):
            # A table with a word a row may repeat the sentence in each, so every such column counts.
            spaced = [sum(map(holds_words, _column(body, column))) for column in texts]
            has_lists = any(isinstance(_value(cell), list) and len(cell) > 2 for row in body for cell in row)
            if has_lists or 2 * min(spaced) > len(body):
                return (at + 1, [name.strip() for name in cells]) if _is_no_word_table(body, texts, has_lists) else None
    body = [row for row in rows[:50] if any(cell.strip() for cell in row)]
    width = len(body[0]) if body else 0
    for words, tags in ((words, tags) for tags in reversed(range(min(width, 8))) for words in range(min(width, 8))):
        pairs = [_words_and_tags(*cells) for cells in zip(_column(body, words), _column(body, tags), strict=True)]
        fitting = [found for tokens, found in pairs if len(tokens) == len(found) > 1 and _are_tags(found)]
        if words != tags and 2 * len(fitting) > len(body):
            first = "".join(body[0][tags : tags + 1]).split()
            start = (
                rows.index(body[0]) + 1 if len(first) == 1 and not _are_tags(_words_and_tags("", first[0])[1]) else 0
            )
            return start, [{words: "text", tags: "tags"}.get(at, f"column_{at}") for at in range(width)]
    return None


def from_rows(rows: Sequence[Row], start: int, names: list[str], source: Source) -> list[Sentence]:
    for line, cells in rows[: max(0, start - 1)]:
        if any(cells):
            source.count("row above the header, skipped", line)
    options, records = source.options, []
    for flag, asked in (("--word-column", options.word_column), ("--tag-column", options.tag_column)):
        if asked is not None:
            name = names[find_column(flag, asked, names, len(names), source.name)]
            options = (
                replace(options, word_column=name) if flag == "--word-column" else replace(options, tag_column=name)
            )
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
            if broken := [name for name in record if names_words(name) and _is_broken_list(record[name])]:
                raise source.error(line, f"the list in {broken[0]!r} is cut short or wrongly quoted; fix it")
            records.append((source.line_offset + line, record))
    return from_records(records, source.name, options, source.findings)


def with_lists(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A table that was loaded from CSV has its lists as text."""
    for name in records[0] if records else ():
        filled = [record for record in records if record[name] is not None]
        if all(isinstance(record[name], str) and isinstance(_value(record[name]), list) for record in filled):
            for record in filled:
                record[name] = _value(record[name])
    return records


def _names_text(name: str, options: ReadOptions) -> bool:
    return text_field({name: ""}, options.word_column) is not None


def _could_be_name(cell: str, options: ReadOptions) -> bool:
    is_prose = not options.needs_tags and cell.startswith(" ") and " " in cell.strip()  # as in "Body, mind and soul"
    return len(cell) < 60 and not cell.startswith("[") and not is_prose


def _column(rows: Sequence[list[str]], column: int) -> list[str]:
    return ["".join(row[column : column + 1]) for row in rows]


def _is_no_word_table(body: Sequence[list[str]], texts: list[int], has_lists: bool) -> bool:
    """Words may hold spaces, as in Vietnamese; then each row has one entity tag."""
    return has_lists or not any(
        all(len(cell) > 0 and " " not in cell.strip() and "," not in cell and is_span_tag(cell) for cell in cells)
        for cells in (_column(body, column) for column in range(len(body[0])) if column not in texts)
    )


def _words_and_tags(words: str, tags: str) -> tuple[list[Any], list[Any]]:
    tokens, found = _value(words), _value(tags)
    return words.split() if tokens is words else tokens, split_tags(tags) if found is tags else found


def _are_tags(tags: list[Any]) -> bool:
    return all(isinstance(tag, str) and (is_span_tag(usual_spelling(tag)) or looks_like_tag(tag)) for tag in tags)


def _field(name: str, cell: str, options: ReadOptions) -> Any:
    if plain_name(name) == "id" and _WHOLE_NUMBER.fullmatch(cell):
        return int(cell)
    value = _value(cell)
    if isinstance(value, list) and _names_text(name, options) and not all(isinstance(word, str) for word in value):
        return cell  # a text such as [1]
    return value if cell.strip() or not names_tags(name) else None


def _is_broken_list(value: Any) -> bool:
    return isinstance(value, str) and _LIST_START.match(value) is not None


def _value(cell: str) -> Any:
    """The list that a cell spells in JSON, in Python or as NumPy prints it; or else the cell."""
    text = cell.strip()
    if not (text.startswith(("[", "('")) and text.endswith(("]", ")"))):
        return cell
    if _NUMPY_LIST.fullmatch(text):
        text = f"[{','.join(re.findall(_STRING + '|[0-9]+', text))}]"
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            with warnings.catch_warnings(action="ignore"):  # about escapes
                value = parse(text)
            return list(value) if isinstance(value, list | tuple) else cell
    return cell
