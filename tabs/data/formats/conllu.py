"""CoNLL-U, and CoNLL-U Plus with its own list of columns."""

import re

from tabs.data.corpus import Sentence
from tabs.data.source import Source
from tabs.data.table import Table, find_column

_COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
_DECLARATION = re.compile(r"\s*#\s*global\.columns\s*=(.*)")
_ID_OR_TEXT = re.compile(r"# *(sent_id|text) *=(.*)")
_RANGE_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")


def matches(source: Source) -> bool:
    if _DECLARATION.match(source.text):
        return True
    rows = [line.rstrip().split("\t") for line in source.opening]
    return 2 * sum(len(row) == len(_COLUMNS) and row[0][:1].isdecimal() for row in rows) > len(rows)


def read(source: Source) -> list[Sentence]:
    source.check_breaks()
    declared = _DECLARATION.match(source.text)
    names = tuple(declared[1].split()) if declared else _COLUMNS
    table, options = _table(source, names), source.options
    if "UPOS" not in names and options.tag_column is None:
        return table.tagged(source)

    word = find_column("--word-column", options.word_column or "FORM", names, len(names), source.name)
    if not options.needs_tags and options.tag_column is None:
        return table.take(source, word, None)
    tag = find_column("--tag-column", options.tag_column or "UPOS", names, len(names), source.name)
    sentences = table.take(source, word, tag)
    if sentences and all(set(sentence.tags) == {"_"} for sentence in sentences):
        raise source.error(sentences[0].line, f"column {names[tag]} is empty; choose another with --tag-column")
    if options.tag_column is None:
        source.findings.chose(f"using the tags in column {tag} (UPOS); --tag-column chooses another, such as XPOS")
    return sentences


def _table(source: Source, names: tuple[str, ...]) -> Table:
    table = Table([], [], names)
    identifier = names.index("ID") if "ID" in names else None
    rows: list[list[str]] = []
    numbers: list[int] = []
    known: dict[str, str] = {}
    for number, line in enumerate([*source.lines, ""], 1):
        if not line.strip():
            if rows:
                table.sentences.append(rows)
                table.row_lines.append(numbers)
                table.fields.append(known)
                rows, numbers, known = [], [], {}
            continue
        fields = line.rstrip(" \t").split("\t")
        if line[0] == "#" and (identifier == 0 or len(fields) != len(names) or _DECLARATION.match(line)):
            if found := _ID_OR_TEXT.match(line):
                known[found[1].removeprefix("sent_")] = found[2].strip()
            continue
        if len(fields) != len(names):
            raise source.error(number, f"{len(fields)} tab-separated columns where CoNLL-U has {len(names)}")
        if identifier is not None:
            if _RANGE_OR_EMPTY_NODE.fullmatch(fields[identifier]):
                continue
            if fields[identifier].strip() != str(len(rows) + 1):
                raise source.error(number, f"word ID {fields[identifier]!r} where {len(rows) + 1} was due")
        rows.append(fields)
        numbers.append(number)
    return table
