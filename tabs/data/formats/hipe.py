"""HIPE: named columns, several of them with entities, and flags in MISC that say where a sentence ends."""

import csv
import re

from tabs.data.clues import plain_name
from tabs.data.corpus import Sentence
from tabs.data.source import Source
from tabs.data.tables.table import Table, split_cells

_DOCUMENT = re.compile(r"# *(?:\w+:)?document_id *= *(.*?)\s*")
_ALL_QUOTED = re.compile(r'(?:"(?:[^"\t]|"")*+"(?:\t|$))++')
_TAGS = "NE-COARSE-LIT"


def matches(source: Source) -> bool:
    return any({"token", plain_name(_TAGS)} <= set(map(plain_name, _cells(line))) for line in source.opening[:1])


def read(source: Source) -> list[Sentence]:
    names = _cells("".join(source.opening[:1]))
    table, options, document = Table(names), source.options, None
    ends = False  # whether the row before is marked as a sentence's last
    for number, line in enumerate(source.lines, 1):
        cells = _cells(line)
        if cells[0].startswith("#") and len(cells) == 1:
            if found := _DOCUMENT.fullmatch(cells[0]):
                table.is_between_sentences, document = True, found[1]
        elif not any(cells) or cells == names:
            table.is_between_sentences = True
        elif len(cells := _cells(line + "\t", len(names))) != len(names):  # an empty last cell may have lost its tab
            raise source.error(number, f"{len(cells)} columns where the header has {len(names)}; fix it")
        else:
            table.is_between_sentences |= ends and not _continues(table.sentences[-1][-1], cells)
            table.add(cells, number, {"document": document} if document else {})
            ends = "EndOfSentence" in line or "PySBDSegment" in line
    return table.named(source, options.word_column or "TOKEN", options.tag_column or _TAGS)


def _continues(before: list[str], row: list[str]) -> bool:
    """Whether an entity goes on. A program marked the sentences' ends, some inside a name, as after St."""
    return any(tag.startswith("I-") and tag[1:] == last[1:] for last, tag in zip(before, row, strict=True))


def _cells(line: str, width: int = 0) -> list[str]:
    """A quote is a word here, unless a spreadsheet has put every cell in quotes."""
    if line.startswith('"') and _ALL_QUOTED.fullmatch(line):
        line = "\t".join(next(csv.reader([line], delimiter="\t")))
    return split_cells(line, width)
