"""WebAnno TSV 3, as INCEpTION exports it: a word a line, and a column for each feature of each layer."""

import re
from collections import Counter
from collections.abc import Iterator

from tabs.data.clues import names_predictions, only_predictions
from tabs.data.corpus import Sentence
from tabs.data.source import Source
from tabs.data.tables.table import split_cells
from tabs.data.text.char_spans import Mark, Marked, to_sentences
from tabs.data.text.words import located

Row = tuple[int, list[str]]

_LAYER = re.compile(r"#T_(SP|CH|RL)=([^|\s]+)(.*)")
_ADDRESS = re.compile(r"(\d+)-\d+(\.\d+)?")
_OFFSETS = re.compile(r"(\d{1,18})-(\d{1,18})")
_STACKED = re.compile(r"(?:\\.|[^\\|])+")
_LABEL = re.compile(r"((?:\\.|[^\\])*?)(?:\[(\d+)\])?")
_NO_LABEL = re.compile(r"(?:true|false|[]_*[|0-9])*+")
_ESCAPED = re.compile(r"\\(->|[][|_;*\\tnr])")
_WORD_LAYERS = ("POS", "Lemma", "Stem", "MorphologicalFeatures")


def matches(source: Source) -> bool:
    return source.text.lstrip()[:30].lower().startswith("#format=webanno tsv 3")


def read(source: Source) -> list[Sentence]:
    columns = [("", "address", ""), ("", "offsets", ""), ("", "word", "")]
    for layer in filter(None, (_LAYER.match(line.rstrip()) for line in source.lines if line.startswith("#T_"))):
        features = [name for name in layer[3].split("|") if name] or [""]
        columns += [(layer[1], layer[2].rpartition(".")[2], feature) for feature in features]
    sentences = list(_sentences(source, len(columns)))
    column = _tag_column(columns, [row for _, rows in sentences for _, row in rows], source)
    items = [_marked(text, rows, column, source) for text, rows in sentences]
    for item in items:
        item.is_plain = columns[column or 0][1] in _WORD_LAYERS
    return to_sentences(items, source)


def _sentences(source: Source, width: int) -> Iterator[tuple[str, list[Row]]]:
    text: list[str] = []
    rows: list[Row] = []
    for number, line in enumerate([*source.lines, "#"], 1):
        sentence_number = line.partition("-")[0]
        if rows and line.strip() and sentence_number != rows[-1][1][0].partition("-")[0]:
            yield "\n".join(text), rows
            text, rows = [], []
        if line.startswith("#Text="):
            text.append(_unescaped(line.removeprefix("#Text=").rstrip("\t")))
        elif line.strip() and not line.startswith("#"):
            cells = split_cells(line, 0)
            if len(cells) < 3 or not (_ADDRESS.fullmatch(cells[0]) and _OFFSETS.fullmatch(cells[1])):
                raise source.error(number, "not like 1-1<tab>0-4<tab>word, as WebAnno's lines are")
            if len(cells) != width:
                raise source.error(number, f"{len(cells)} columns where the layers at the top need {width}")
            rows.append((number, cells))


def _tag_column(columns: list[tuple[str, str, str]], rows: list[list[str]], source: Source) -> int | None:
    names = [".".join(filter(None, (layer, feature))) for _, layer, feature in columns]
    names = [name if names.count(name) == 1 else str(at) for at, name in enumerate(names)]
    spans = [at for at, (kind, _, name) in enumerate(columns) if kind == "SP" and not name.startswith("ROLE_")]
    cells = {at: Counter(row[at] for row in rows) for at in spans}
    filled = {at: sum(count for cell, count in cells[at].items() if not _NO_LABEL.fullmatch(cell)) for at in spans}
    # An empty layer may be that of a model which found nothing.
    layers = [at for at in spans if columns[at][2] != "identifier" and (filled[at] or set(cells[at]) == {"_"})]
    source.findings.layers = {names[at]: cells[at] if columns[at][1] in _WORD_LAYERS else None for at in layers}
    if asked := source.options.tag_column:
        features = [feature.lower() for *_, feature in columns]
        is_feature = asked.lower() in features
        return features.index(asked.lower()) if is_feature else source.column("--tag-column", asked, names)
    if not source.options.needs_tags:
        return None
    labels = [at for at in spans if not names_predictions(names[at])]
    if not (candidates := list(filter(filled.get, labels)) or labels):
        raise source.error(1, only_predictions(names[spans[-1]]) if spans else "it has no layer of spans, so no tags")
    # Entities before parts of speech, and their types before their links.
    ranks = {at: (columns[at][1] not in _WORD_LAYERS, "value" in columns[at][2].lower()) for at in candidates}
    ties = {at: (columns[at][2] != "identifier", columns[at][1] == "NamedEntity", filled[at]) for at in candidates}
    best = max(candidates, key=lambda at: (ranks[at], ties[at]))
    if len(candidates) > 1:
        listed = ", ".join(names[at] for at in candidates)
        source.findings.chose(f"columns {listed} hold tags; using {names[best]} (--tag-column)")
    return best


def _marked(text: str, rows: list[Row], column: int | None, source: Source) -> Marked:
    tokens = [_unescaped(cells[2]) for _, cells in rows if "." not in cells[0]]
    text, words = located(Sentence(tokens, [], text=text))
    marks: dict[object, Mark] = {}
    word, shift = -1, 0
    for line, cells in rows if column is not None and words else ():
        start, end = map(int, cells[1].split("-"))
        if "." not in cells[0]:
            word += 1
            shift, (start, end) = words[word][0] - start, words[word]
        else:  # a part of the word before
            start, end = start + shift, min(end + shift, words[word][1])
        for at, stacked in enumerate(_STACKED.findall(cells[column or 0]) if cells[column or 0] != "_" else ()):
            label, number = found.groups() if (found := _LABEL.fullmatch(stacked)) else (stacked, None)
            if label == "*":
                source.count("word in a span without a label, left out", line)
                continue
            known = marks.get(number or (line, at), Mark(_unescaped(label), start, end))
            marks[number or (line, at)] = known._replace(end=end)
    return Marked(text, list(marks.values()), rows[0][0], words=words, counting="plain")


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: {"t": "\t", "n": "\n", "r": "\r"}.get(found[1], found[1]), text)
