"""Excel workbooks, laid out as for CSV."""

import io
import warnings
import zipfile
from collections.abc import Iterator, Sequence

from tabs.data.corpus import MAX_FILE_BYTES, Sentence
from tabs.data.formats.rows import from_rows, layout
from tabs.data.source import Source, too_large
from tabs.data.tables import sheet
from tabs.errors import InputError

_MOST_CELLS, _MOST_ROWS = 50_000_000, 2**21  # the rows are twice what Excel itself allows


def matches(source: Source) -> bool:
    return source.data.startswith(b"PK\x03\x04")


def read(source: Source) -> list[Sentence]:
    sheets = {title: rows for title, rows in _sheets(source).items() if any(any(row) for _, row in rows)}
    openings = {title: [row for _, row in rows[:100]] for title, rows in sheets.items()}
    layouts = {title: layout(rows, source.options, is_table=True) for title, rows in openings.items()}
    headers = {title: layouts[title] or sheet.find_header(rows, source.options) for title, rows in openings.items()}
    with_header = [title for title in sheets if headers[title] is not None]
    sentences = []
    for title, rows in sheets.items():
        if found := layouts[title]:
            sentences += from_rows(rows, *found, source)
        elif title in with_header or not with_header:
            sentences += sheet.from_rows(rows, source)
        else:
            source.count(f"sheet {title!r} without a header, skipped", 1)
    if len(with_header or sheets) > 1:
        source.findings.chose(f"read the sheets {', '.join(with_header or sheets)}")
    return sentences


def _sheets(source: Source) -> dict[str, list[sheet.Row]]:
    import openpyxl

    found: dict[str, list[sheet.Row]] = {}
    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(source.data)).infolist()) > MAX_FILE_BYTES:
            raise too_large(source.name)
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            # Formulas stay text: a word such as =) is stored as one, and has no value.
            for table in openpyxl.load_workbook(io.BytesIO(source.data), read_only=True):
                table.reset_dimensions()
                rows, count = found.setdefault(table.title, []), 0
                for line, values in enumerate(table.iter_rows(values_only=True), 1):
                    row = ["" if value is None else _text(value, line, source) for value in _up_to_the_last(values)]
                    if row or (rows and rows[-1][1]):  # one empty row says as much as a million
                        rows.append((line, row))
                    if (count := count + len(row)) > _MOST_CELLS or line > _MOST_ROWS:
                        raise InputError(f"{source.name}: more than {_MOST_CELLS:,} cells or {_MOST_ROWS:,} rows")
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever zip, XML and its own conversions raise
        cause = "not a readable xlsx workbook; if it is a zip archive, unpack it and name the folder"
        raise InputError(f"{source.name}: {cause}") from error
    return found


def _up_to_the_last(values: Sequence[object]) -> Iterator[object]:
    """Drops the empty cells at a row's end. One that has only a style can make a row thousands of cells long."""
    left = len(values) - values.count(None)
    for value in values:
        if not left:
            return
        left -= value is not None
        yield value


def _text(value: object, line: int, source: Source) -> str:
    if isinstance(value, str):
        source.count("cell that starts with =, read as text", line, value.startswith("=") and len(value) > 1)
        return value
    if type(value) is not int:
        source.count("date, fraction or truth value, which Excel may have rewritten", line)
    return str(value).upper() if isinstance(value, bool) else str(value).removesuffix(".0")
