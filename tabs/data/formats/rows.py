"""CSV and TSV with a sentence or a document a row, such as Label Studio's export. A cell may hold line breaks."""

import csv
import io
import re
from itertools import islice

from tabs.data.corpus import MAX_LINE_CHARACTERS, Sentence
from tabs.data.files.source import Source
from tabs.data.tables import cells, sheet

_OPENING = 2**18  # characters
_EXCEL_HINT = re.compile(r"sep=.\r?\n")


def matches(source: Source) -> bool:
    return _dialect(source) is not None


def read(source: Source) -> list[Sentence]:
    if (found := _dialect(source)) is None:
        raise source.error(1, "no header names a text, and no two columns hold a sentence's words and its tags")
    delimiter, start, names = found
    return cells.from_rows(_rows(source, source.original, delimiter), start, names, source)


def _dialect(source: Source) -> tuple[str, int, list[str]] | None:
    opening, is_csv = source.original[:_OPENING], source.name.lower().endswith(".csv")
    for delimiter in (source.options.delimiter or "\t,;|").replace(" ", ""):
        if delimiter in opening or (is_csv and delimiter == ","):
            rows = [row for _, row in _rows(source, opening, delimiter, sheet.HEADER_WITHIN + 50)]
            if found := cells.layout(rows, source.options, is_table=is_csv and delimiter == ","):
                return delimiter, *found
    return None


def _rows(source: Source, text: str, delimiter: str, most: int | None = None) -> list[sheet.Row]:
    """With tabs, a quote is a word unless the file is sound CSV: a sentence may well start with one."""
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
