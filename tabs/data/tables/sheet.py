"""From a spreadsheet's rows to sentences: the header, and the column that says where sentences start."""

import re
from collections.abc import Sequence
from itertools import pairwise

from tabs.data.clues import names_words, plain_name
from tabs.data.corpus import ReadOptions, Sentence
from tabs.data.source import Source
from tabs.data.tables.table import Table, is_header

Row = tuple[int, list[str]]  # its line, and its cells
HEADER_WITHIN = 20  # rows; a title may stand above it
_SENTENCE_NAMES = re.compile(r"(sentence|sent|sen|s|utterance)_?(id|idx|index|no\.?|nr|num|number|#)?")
_DOCUMENT_NAMES = re.compile(r"(document|doc|file|article)_?(id|idx|index|name|no\.?|nr|num|number|#)?")
SAMPLE_ROWS = 200  # the layout is told by these. Without a mark between sentences, more rows cannot be one sentence
_FEW_CELLS = 5_000_000  # filling up the short rows of a smaller table takes little memory


def find_header(rows: Sequence[Sequence[str]], options: ReadOptions) -> int | None:
    headers = (at for at, cells in enumerate(rows[:HEADER_WITHIN]) if len(cells) > 1 and is_header(cells, options))
    return next(headers, None)


def sentence_column(names: Sequence[str], rows: Sequence[Sequence[str]]) -> int | None:
    """Finds the column of sentence ids by its name. Or else it is the first, if its ids often repeat or are blank."""
    named = [at for at, name in enumerate(names) if _SENTENCE_NAMES.fullmatch(plain_name(name))]
    if named and any(names_words(name) for at, name in enumerate(names) if at != named[0]):
        return named[0]
    ids = [cells[0].strip() for cells in rows if len(cells) > 2 and any(cells)]
    numbered = any(ids[:1]) and all(re.fullmatch(r"(?i)(sentence:? ?|s)?\d+|", value) for value in ids)
    numbered |= bool(ids) and list(map(plain_name, names[:1])) == ["id"]
    return 0 if numbered and 3 * sum(after in ("", before) for before, after in pairwise(ids)) > len(ids) else None


def sentence_key(names: Sequence[str], rows: Sequence[Sequence[str]], width: int, source: Source) -> int | None:
    if source.options.sentence_column is None:
        return sentence_column(names, rows)
    return source.column("--sentence-column", source.options.sentence_column, names, width)


def count_titles(rows: Sequence[Row], source: Source) -> None:
    for line, cells in rows:
        source.count("row above the header, skipped", line, any(cells))


def from_rows(rows: list[Row], source: Source) -> list[Sentence]:
    header = find_header([cells for _, cells in rows[:HEADER_WITHIN]], source.options)
    if header is None:
        return from_body([], rows, source)
    count_titles(rows[:header], source)
    return from_body([name.strip() for name in rows[header][1]], rows[header + 1 :], source)


def from_body(names: list[str], rows: list[Row], source: Source) -> list[Sentence]:
    width = max([len(names), *(len(cells) for _, cells in rows)])
    if width * len(rows) > max(_FEW_CELLS, 20 * sum(len(cells) for _, cells in rows)):
        line = next((line for line, cells in rows if len(cells) == width), rows[0][0] - 1)
        raise source.error(line, f"a cell in column {width}, far to the right of the table; remove it")
    names += [""] * (width - len(names)) if names else []
    key = sentence_key(names, [cells for _, cells in rows[:SAMPLE_ROWS]], width, source)

    # Sentence ids often start again in each document.
    documents = [at for at, name in enumerate(names) if _DOCUMENT_NAMES.fullmatch(plain_name(name))]
    keys = [] if key is None else [key, *documents]
    table, current = Table(names), dict.fromkeys(keys, "")
    for line, cells in rows:
        cells = cells + [""] * (width - len(cells))
        if not any(cell.strip(" \t") for cell in cells):
            table.is_between_sentences |= key is None
            continue
        if names and [cell.strip() for cell in cells] == names:
            source.count("repeated header, skipped", line)
            continue
        for at in keys:
            if cells[at].strip() not in ("", current[at]):
                current[at], table.is_between_sentences = cells[at].strip(), True
        fields = {name: current[at] for name, at in zip(("id", "document"), keys, strict=False) if names}
        table.add([cell.strip(" ") or cell for cell in cells], line, fields)
    if key is None and len(table.sentences) == 1 and len(table.sentences[0]) > SAMPLE_ROWS:
        raise source.error(rows[0][0], "nothing marks where sentences start; name that column with --sentence-column")
    return table.tagged(source, skipping=keys)
