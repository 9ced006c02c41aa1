"""CoNLL-U, and CoNLL-U Plus with its own list of columns."""

import re

from tabs.data.clues import mostly, names_predictions
from tabs.data.corpus import Sentence
from tabs.data.schemes import is_entity_tag, usual_spelling
from tabs.data.source import Source
from tabs.data.tables.table import Table, split_cells

_COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
_DECLARATION = re.compile(r"\s*#\s*global\.columns\s*=(.*)")
_ID_OR_TEXT = re.compile(r"# *(sent_id|text) *=(.*)")
_RANGE_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")
_ENTITY_TAG = re.compile(r"O|[BISU]-.+")


def matches(source: Source) -> bool:
    rows = [split_cells(line, len(_COLUMNS)) for line in source.opening]
    fits = mostly(len(row) == len(_COLUMNS) and row[0][:1].isdecimal() for row in rows)
    return _DECLARATION.match(source.text) is not None or fits


def read(source: Source) -> list[Sentence]:
    source.check_breaks()
    declared = _DECLARATION.match(source.text)
    names = tuple(declared[1].split()) if declared else _COLUMNS
    table, options = _table(source, names), source.options
    if "UPOS" not in names and options.tag_column is None:
        return table.tagged(source)

    word = source.column("--word-column", options.word_column or "FORM", names)
    if options.needs_tags and options.tag_column is None and (tag := table.entity_column(source, word)) is not None:
        source = source.with_options(tag_column=str(tag))
    if "MISC" in names and options.needs_tags:
        _unpack_misc(table, source)
    return table.named(source, str(word), source.options.tag_column or "UPOS")


def _unpack_misc(table: Table, source: Source) -> None:
    """In SpaceAfter=No|name=B-PER, each key with tags becomes a column. If MISC is asked for, it keeps only the tag."""
    misc, rows = table.names.index("MISC"), [row for rows in table.sentences for row in rows]
    pairs = {cell: dict(part.rpartition("=")[::2] for part in cell.split("|")) for cell in {row[misc] for row in rows}}
    tagged = {(key, usual_spelling(value)) for own in pairs.values() for key, value in own.items()}
    keys = sorted({key for key, tag in tagged if _ENTITY_TAG.fullmatch(tag) or names_predictions(key)})
    layers = {key: [pairs[row[misc]].get(key) or "_" for row in rows] for key in keys}
    # A lemma or a gloss may look like a tag by chance.
    likely = {key for key, own in layers.items() if 2 * sum(map(is_entity_tag, own)) > len(own) - own.count("_")}
    is_misc = str(source.options.tag_column).upper() in ("MISC", str(misc))
    keys = [key for key in keys if (key in likely or names_predictions(key)) and (key or is_misc)]
    if is_misc and len(keys) > 1:
        cause = f"MISC has entities under {' and '.join(keys)}; name one with --tag-column"
        raise source.error(table.row_lines[0][0], cause)
    for at, key in enumerate(keys, misc if is_misc else len(table.names)):
        for row, tag in zip(rows, layers[key], strict=True):
            row[at : at + 1] = ["O" if tag == "_" else tag]
    table.names = table.names if is_misc else (*table.names, *keys)


def _table(source: Source, names: tuple[str, ...]) -> Table:
    table = Table(names)
    identifier = names.index("ID") if "ID" in names else None
    known: dict[str, str] = {}
    for number, line in enumerate(source.lines, 1):
        if not line.strip():
            known, table.is_between_sentences = known if table.is_between_sentences else {}, True
            continue
        fields = line.rstrip(" \t").split("\t")
        fields = fields if len(fields) >= len(names) else split_cells(line, len(names))
        if line[0] == "#" and (identifier == 0 or len(fields) != len(names) or _DECLARATION.match(line)):
            if found := _ID_OR_TEXT.match(line):
                known[found[1].removeprefix("sent_")] = found[2].strip()
            continue
        if len(fields) != len(names):
            raise source.error(number, f"{len(fields)} tab-separated columns where CoNLL-U has {len(names)}")
        due = 1 if table.is_between_sentences else len(table.sentences[-1]) + 1
        if identifier is not None and fields[identifier].strip() != str(due):
            if _RANGE_OR_EMPTY_NODE.fullmatch(fields[identifier]):
                continue
            raise source.error(number, f"word ID {fields[identifier]!r} where {due} was due")
        table.add(fields, number, known)
    return table
