"""brat's standoff format: NAME.ann marks spans in NAME.txt. tabs writes an item's metadata into NAME.json."""

import json
import re
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from tabs.data.corpus import Sentence
from tabs.data.source import Source
from tabs.data.text.char_spans import GAP, Mark, Marked, Ruler, apply_hints, countings_that_differ, to_sentences

_SUFFIXES = (".ann", ".a1")  # the second is BioNLP's
_SPAN = re.compile(r"T\S*\s+(\S+)\s(\d{1,18}\s\d{1,18}(?:;\d{1,18} \d{1,18})*)(?:\s(.*))?")
_OTHER = re.compile(r"([REAMN]\d+\S*|\*|#\S*)\s.*")


def matches(source: Source) -> bool:
    path = Path(source.name)
    if _holds_spans(source):
        return True
    if path.suffix == ".txt":
        return source.options.needs_tags and _marks_beside(path) is not None
    return path.suffix in _SUFFIXES and all(map(_is_standoff, source.opening[:1]))


def is_companion(path: Path) -> bool:
    if path.suffix == ".conf":
        return path.stem in ("annotation", "visual", "tools", "kb_shortcuts")
    return path.suffix in (".txt", ".json", ".a2") and _marks_beside(path) is not None


def read(source: Source) -> list[Sentence]:
    path = Path(source.name)
    if path.suffix not in _SUFFIXES and _holds_spans(source):
        raise source.error(1, "these are brat's spans; name the file NAME.ann, and put its text beside it as NAME.txt")
    marks = source if path.suffix != ".txt" else source.sibling(_marks_beside(path) or path.with_suffix(".ann"))
    if not path.name or not path.with_suffix(".txt").is_file():
        raise source.error(1, f"brat's spans count in a text, but there is no {path.stem}.txt beside this file")
    text = source.sibling(path.with_suffix(".txt")).original
    item = Marked(text, [], 1, {"id": id_from(path.stem)})
    rulers = [Ruler(text, name) for name in countings_that_differ(text)]
    for number, line in enumerate(marks.lines, 1):
        if span := _SPAN.fullmatch(line.rstrip(" \t")):
            item.marks += _marks(span, text, rulers, marks, number)
        elif _OTHER.fullmatch(line):
            marks.count("relation, event, attribute or note, left out", number)
        elif line.strip():
            raise marks.error(number, "not like T1<tab>TYPE START END<tab>text, nor any other line of brat's")
    if path.with_suffix(".json").is_file():
        item.fields |= _fields(source.sibling(path.with_suffix(".json")))
        apply_hints(item, marks)
    return to_sentences([item], marks)


def id_from(name: str) -> int | str:
    return int(name) if re.fullmatch(r"0|[1-9][0-9]{0,17}", name) else name


def _marks_beside(path: Path) -> Path | None:
    return next((other for suffix in _SUFFIXES if (other := path.with_suffix(suffix)).is_file()), None)


def _holds_spans(source: Source) -> bool:
    lines, mark = source.opening[:10], r"T\d+\s" if source.options.needs_tags else r"T\d+\t"
    return all(map(_is_standoff, lines)) and any(re.match(mark, line) for line in lines)


def _is_standoff(line: str) -> bool:
    return bool(_SPAN.fullmatch(line.rstrip(" \t")) or _OTHER.fullmatch(line))


def _marks(span: re.Match[str], text: str, rulers: list[Ruler], source: Source, line: int) -> list[Mark]:
    """brat breaks a span at each line end, so fragments with only white space between them are joined again."""
    edges, quoted = list(map(int, re.split(r"[\s;]", span[2]))), span[3]
    gaps = list(zip(edges[1::2], edges[2::2], strict=False))
    has_gap = all(any(text[slice(*ruler.read(*gap))].strip() for gap in gaps) for ruler in rulers)
    if edges == sorted(edges) and not has_gap:
        quoted = quoted if all(end < start for end, start in gaps) else None
        return [Mark(span[1], edges[0], edges[-1], quoted, line)]
    source.count(GAP, line)
    parts = list(zip(edges[::2], edges[1::2], strict=True))
    cuts = [0, *accumulate(end - start + 1 for start, end in parts)]  # the quote has a space between its parts
    is_quoted = edges == sorted(edges) and len(quoted or "") + 1 == cuts[-1]
    quotes = [quoted[start : end - 1] if is_quoted and quoted else None for start, end in pairwise(cuts)]
    return [Mark(span[1], *part, own, line) for part, own in zip(parts, quotes, strict=True)]


def _fields(source: Source) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(source.text), dict):
            return fields
    raise source.error(1, "beside a brat document, this must be a JSON object of metadata; fix it or move it away")
