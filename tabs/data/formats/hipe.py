"""HIPE: named columns, several of them with entities, and flags in MISC that say where a sentence ends."""

import csv
import re

from tabs.data.column_choice import Table, find_column, plain_name, split_cells
from tabs.data.corpus import Sentence
from tabs.data.source import Source

_DOCUMENT = re.compile(r"# *(?:\w+:)?document_id *= *(.*?)\s*")
_ALL_QUOTED = re.compile(r'(?:"(?:[^"\t]|"")*+"(?:\t|$))++')
_TAGS = "NE-COARSE-LIT"


def matches(source: Source) -> bool:
    return any({"token", plain_name(_TAGS)} <= set(map(plain_name, _cells(line))) for line in source.opening[:1])


def read(source: Source) -> list[Sentence]:
    names = _cells("".join(source.opening[:1]))
    table, options, starts, document = Table([], [], names), source.options, True, None
    ends = False  # whether the row before says so
    for number, line in enumerate(source.lines, 1):
        cells = _cells(line)
        if cells[0].startswith("#") and len(cells) == 1:
            if found := _DOCUMENT.fullmatch(cells[0]):
                starts, document = True, found[1]
        elif not any(cells) or cells == names:
            starts = True
        elif len(cells := _cells(line + "\t", len(names))) != len(names):  # an empty last cell may have lost its tab
            raise source.error(number, f"{len(cells)} columns where the header has {len(names)}; fix it")
        else:
            if starts or (ends and not _continues(table.sentences[-1][-1], cells)):
                table.sentences.append([])
                table.row_lines.append([])
                table.fields.append({"document": document} if document else {})
            table.sentences[-1].append(cells)
            table.row_lines[-1].append(number)
            starts, ends = False, "EndOfSentence" in line or "PySBDSegment" in line
    word = find_column("--word-column", options.word_column or "TOKEN", names, len(names), source.name)
    if not options.needs_tags and options.tag_column is None:
        return table.take(source, word, None)
    if options.tag_column is None:
        source.findings.chose(f"using the tags in {_TAGS}; --tag-column chooses another")
    tag = find_column("--tag-column", options.tag_column or _TAGS, names, len(names), source.name)
    sentences = table.take(source, word, tag)
    if options.needs_tags and sentences and all(set(sentence.tags) == {"_"} for sentence in sentences):
        raise source.error(sentences[0].line, f"column {names[tag]} is empty; choose another with --tag-column")
    return sentences


def _continues(before: list[str], row: list[str]) -> bool:
    """A program found the sentences' ends, and put some inside an entity, as after St. in a name."""
    return any(tag.startswith("I-") and tag[1:] == last[1:] for last, tag in zip(before, row, strict=True))


def _cells(line: str, width: int = 0) -> list[str]:
    """A quote is a word here, unless a spreadsheet has put every cell in quotes."""
    if line.startswith('"') and _ALL_QUOTED.fullmatch(line):
        line = "\t".join(next(csv.reader([line], delimiter="\t")))
    return split_cells(line, width)
