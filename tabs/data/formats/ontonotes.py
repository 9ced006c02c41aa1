"""OntoNotes and CoNLL-2005: columns whose number changes with the sentence, and spans written as (PER* ... *)."""

import re
from collections import Counter
from itertools import groupby

from tabs.data.clues import NEARLY_ALL, share
from tabs.data.corpus import Sentence
from tabs.data.schemes import is_span_tag
from tabs.data.source import Source

_SPAN_CELL = re.compile(r"\(([^()*]+)(?:\*\)?|\))|\*\)?")
_OPENS = re.compile(r"\(.*\*|\([A-Z]{2}")  # unlike (a) in prose
_COMMENTS = ("#begin document", "#end document")
_ONTONOTES_WORDS, _ONTONOTES_ENTITIES = 3, 10  # their columns


def matches(source: Source) -> bool:
    rows = [line.split() for line in source.opening]
    if all(is_span_tag(row[-1]) for row in rows):  # its spans were already turned into tags
        return False
    width = min(map(len, rows), default=0)
    starred = [{row[at] for row in rows} for at in range(1, width) if any(row[at] == "*" for row in rows)]
    in_brackets = [cells for cells in starred if all(map(_SPAN_CELL.fullmatch, cells))]
    return any(any(map(_OPENS.match, cells)) or source.text.startswith("#begin document") for cells in in_brackets)


def read(source: Source) -> list[Sentence]:
    lines = [(number, line.split()) for number, line in enumerate(source.lines, 1) if not line.startswith(_COMMENTS)]
    blocks = [list(rows) for filled, rows in groupby(lines, lambda line: bool(line[1])) if filled]
    if not (rows := [row for block in blocks for _, row in block]):
        return []
    width = min(map(len, rows))
    is_ontonotes = len(rows[0]) > _ONTONOTES_ENTITIES and rows[0][1].isdecimal() and rows[0][2].isdecimal()
    if is_ontonotes and width <= _ONTONOTES_ENTITIES:
        line = next(line for block in blocks for line, row in block if len(row) == width)
        raise source.error(line, f"{width} columns where OntoNotes has at least {_ONTONOTES_ENTITIES + 2}; fix it")
    for row in rows if is_ontonotes and width > _ONTONOTES_ENTITIES + 1 else ():
        row[width - 1] = row[-1]  # each predicate adds a column, so the last one has no fixed place
    spans = [at for at in range(width) if share(_SPAN_CELL.fullmatch(row[at]) for row in rows) > NEARLY_ALL]
    word, tag = source.asked_columns([], width)
    word = _ONTONOTES_WORDS * is_ontonotes if word is None else word
    others = (at for at in range(width) if at != word)
    source.findings.layers = {str(at): None if at in spans else Counter(row[at] for row in rows) for at in others}
    if all(row[word] == "[WORD]" for row in rows):
        raise source.error(
            blocks[0][0][0], "a skeleton file of OntoNotes, which has no words; read the _conll files made from it"
        )
    if tag is None and source.options.needs_tags:
        tag = _ONTONOTES_ENTITIES if is_ontonotes else next(iter(spans), width - 1)
        source.findings.chose(f"using the words in column {word} and the tags in column {tag} (--tag-column)")
    sentences = []
    for block in blocks:
        cells = [] if tag is None else [(line, row[tag]) for line, row in block]
        tags = _tags(cells, source) if tag in spans else [cell for _, cell in cells]
        fields = {"document": block[0][1][0]} if is_ontonotes else None
        sentences.append(Sentence([row[word] for _, row in block], tags, block[0][0], source.name, fields=fields))
    return sentences


def _tags(cells: list[tuple[int, str]], source: Source) -> list[str]:
    tags, inside = [], None
    for line, cell in cells:
        found = _SPAN_CELL.fullmatch(cell)
        if not found or (found[1] and inside) or (cell == "*)" and not inside):
            raise source.error(line, f"the bracket {cell!r} does not fit those before it; fix it, or see --tag-column")
        tags.append(f"B-{found[1]}" if found[1] else f"I-{inside}" if inside else "O")
        inside = None if cell.endswith(")") else found[1] or inside
    if inside:
        raise source.error(cells[-1][0], f"the sentence ends here, but its {inside} is never closed; fix it")
    return tags
