"""HIPE: named columns, several of them with entities, and flags in MISC that say where a sentence ends."""

import re

from tabs.data.corpus import Sentence
from tabs.data.source import Source
from tabs.data.table import Table, find_column

_DOCUMENT = re.compile(r"# *(?:\w+:)?document_id *= *(.*?)\s*")
_TAGS = "NE-COARSE-LIT"


def matches(source: Source) -> bool:
    return any(line.upper().startswith(f"TOKEN\t{_TAGS}") for line in source.opening[:1])


def read(source: Source) -> list[Sentence]:
    names = "".join(source.opening[:1]).split()
    table, options, starts, document = Table([], [], names), source.options, True, None
    for number, line in enumerate(source.lines, 1):
        cells = line.rstrip("\t ").split("\t")
        if line.startswith("#") and len(cells) == 1:
            if found := _DOCUMENT.fullmatch(line):
                starts, document = True, found[1]
        elif not line.strip() or cells == names:
            starts = True
        elif len(cells) != len(names):
            raise source.error(number, f"{len(cells)} columns where the header has {len(names)}; mend it")
        else:
            if starts:
                table.sentences.append([])
                table.row_lines.append([])
                table.fields.append({"document": document} if document else {})
            table.sentences[-1].append(cells)
            table.row_lines[-1].append(number)
            starts = "EndOfSentence" in cells[-1]
    word = find_column("--word-column", options.word_column or "0", names, len(names), source.name)
    if not options.needs_tags and options.tag_column is None:
        return table.take(source, word, None)
    if options.tag_column is None:
        source.findings.chose(f"using the tags in column 1 ({_TAGS}); --tag-column chooses another")
    return table.take(
        source, word, find_column("--tag-column", options.tag_column or "1", names, len(names), source.name)
    )
