"""CSV and TSV: a word a row, with a sentence-id column or empty rows between sentences."""

import csv
import re
from collections import Counter

from tabs.data.clues import MOST, NEARLY_ALL, share, shows_tags
from tabs.data.corpus import Sentence
from tabs.data.source import Source
from tabs.data.tables import sheet

_EXCEL_HINT = re.compile(r"sep=(.)\n")


def matches(source: Source) -> bool:
    delimiter = _delimiter(source)
    if delimiter != "\t":
        return delimiter is not None
    # Tab-separated CoNLL has no quoting, titles or sentence ids, and has a reader of its own.
    rows = [_cells(line, "\t") for line in source.opening]
    header = sheet.find_header(rows, source.options)
    if header is None:
        is_all_quoted = all(line[0] == line.rstrip()[-1] == '"' and _quoted(line, "\t") for line in source.opening)
        return is_all_quoted or sheet.sentence_column([], rows) is not None
    titled = header > 0 and sum(map(bool, rows[0])) < sum(map(bool, rows[header]))
    quoted = header == 0 and ('"' in source.opening[0] or '""""' in source.text)
    return titled or quoted or (header == 0 and sheet.sentence_column(rows[0], rows[1:]) is not None)


def read(source: Source) -> list[Sentence]:
    delimiter = _delimiter(source) or ","
    lines = [(number, line) for number, line in enumerate(source.lines, 1) if not _EXCEL_HINT.fullmatch(line + "\n")]
    opening = [_cells(line, delimiter) for _, line in lines[: sheet.SAMPLE_ROWS]]
    header = sheet.find_header(opening, source.options)
    widths = Counter(len(cells) for cells in opening[header or 0 :] if any(cells))
    width = max(widths, key=widths.__getitem__, default=1)

    # A line at a time: a lone " is a word here, and must not swallow the lines after it.
    parsed = [_quoted(line, delimiter) for _, line in lines]
    has_quoted_header = header is not None and lines[header][1].startswith('"')
    uses_quotes = delimiter != "\t" or has_quoted_header or all(cells is not None for cells in parsed)
    rows = []
    for at, ((number, line), cells) in enumerate(zip(lines, parsed, strict=True)):
        if not uses_quotes or cells is None or len(cells) != width:
            cells = _unquoted(line, delimiter, width) or cells or line.split(delimiter)
        ragged = any(cells[width:]) or (len(cells) < width and any(cell.strip() for cell in cells))
        if ragged and at > (-1 if header is None else header):
            raise source.error(number, f"{len(cells)} cells where other rows have {width}; fix it, or see --delimiter")
        rows.append((number, cells))
    return sheet.from_rows(rows, source)


def _cells(line: str, delimiter: str) -> list[str]:
    return _quoted(line, delimiter) or line.split(delimiter)


def _quoted(line: str, delimiter: str) -> list[str] | None:
    if '"' not in line:
        return line.split(delimiter)
    try:
        return next(csv.reader([line], delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t"))
    except csv.Error:
        return None


def _unquoted(line: str, delimiter: str, width: int) -> list[str] | None:
    """Splits a line without regard to quotes. A word that is the delimiter itself leaves two empty cells."""
    cells = line.split(delimiter)
    for at in reversed(range(len(cells) - 2)):
        if len(cells) > width and delimiter != "\t" and any(cells) and cells[at] == cells[at + 1] == "" and cells[-1]:
            cells[at : at + 2] = [delimiter]
    return cells if len(cells) == width else None


def _delimiter(source: Source) -> str | None:
    if hint := _EXCEL_HINT.match(source.text):
        return hint[1]
    if source.options.delimiter == " ":
        return None
    lines = source.opening
    for delimiter in source.options.delimiter or "\t,;|":
        rows = [_cells(line, delimiter) for line in lines]
        if sheet.find_header(rows, source.options) is not None:
            return delimiter
        ((width, count),) = Counter(map(len, rows)).most_common(1) or [(0, 0)]
        # In prose and in CoNLL lines, a space comes after the last comma.
        tight = delimiter == "\t" or share(" " not in cells[-1].rstrip() for cells in rows) > NEARLY_ALL
        if not (source.options.needs_tags or delimiter == "\t"):  # it may be prose, such as "It costs 1,000"
            last, has_breaks = [cells[-1].strip() for cells in rows], sheet.sentence_column([], rows) is not None
            has_breaks |= re.search(rf"\n{re.escape(delimiter)}*\n", source.text.strip()) is not None
            is_asked = bool(source.options.delimiter or source.options.word_column or source.options.tag_column)
            tight &= len(rows) > 1 and (is_asked or shows_tags([cell for cell in last if cell], has_breaks))
        if width > 1 and count / len(rows) > MOST and tight and delimiter != "|":
            return delimiter
    return source.options.delimiter
