"""The many ways to write a span in JSON."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from tabs.data.clues import is_list_of, last_name
from tabs.data.records.annotation_tools import is_rejected
from tabs.data.records.record import Record, as_rows, spelt_list, with_paths
from tabs.data.source import Source
from tabs.data.text.char_spans import GAP, Mark

USUAL_FIELDS = ("spans", "entities", "label", "labels", "annotations", "annotation", "ents", "ner")
# The keys of a span's parts, in lower case without underscores. The earlier wins.
_EDGE = "{0} {0}offset {0}char {0}idx {0}index offset{0} {0}position {0}pos char{0} span{0} {0}token token{0} "
_KEYS = {
    "pair": "span offsets",
    "start": _EDGE.format("start") + _EDGE.format("begin") + "offset",
    "end": _EDGE.format("end"),
    "length": "length",
    "positions": "charspan index indices indexes offset pos position positions",
    "label": "label labels type entitytype entitygroup tag entity category entitylabel labelname displayname class",
}
_WHOLE_NUMBER = re.compile(r"([0-9]{1,15})(\.0)?")


def span_fields(records: Iterable[Mapping[str, Any]], asked: str | None = None) -> list[str]:
    """Names the fields that hold spans in some record, whatever they are called. `asked` is --span-fields."""
    found: list[str] = []
    for key, value in (pair for record in records for pair in record.items()):
        if key in found or not (spans := listed(value)) or re.search("^tokens$|relation", last_name(key)):
            continue
        is_usual = last_name(key) in USUAL_FIELDS and None not in parts(_points(spans[0])[0], asked)[0]
        is_plain = isinstance(value, list) or (isinstance(value, dict) and "start" in value)
        if is_usual or (is_plain and is_span(spans[0], asked)):
            found.append(key)
    return found


def is_span(span: Any, asked: str | None) -> bool:
    positions, label = parts(_points(span)[0], asked)
    is_label = isinstance(label, str | int if asked else str) or is_list_of(label, str)
    return is_label and all(type(at) is int for at in positions)


def listed(value: Any) -> list[Any] | None:
    """Finds spans in a list, {TYPE: [[start, end]]}, {TYPE: {text: [[start, end]]}} or {"start": [...], ...}."""
    if not isinstance(value := spelt_list(value) if isinstance(value, str) else value, dict):
        return value if isinstance(value, list) and (not value or isinstance(value[0], list | tuple | dict)) else None
    if _keys(tuple(value))["start"]:
        return as_rows(value)
    spans = []
    for label, own in value.items():
        for text, pairs in own.items() if isinstance(own, dict) else [(None, own)]:
            if not (isinstance(pairs, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs)):
                return None
            spans += [{"label": label, "text": text, "span": pair} for pair in pairs]
    return spans


def parts(span: Any, asked: str | None = None) -> tuple[list[Any], Any]:
    """A span's start and end, or else all its positions, and its label. A missing part is None."""
    if isinstance(span, list | tuple) and len(span) > 2 and not asked:
        is_label_first = isinstance(span[0], str) and not isinstance(span[2], str)
        start, end, label = (span[1], span[2], span[0]) if is_label_first else span[:3]
        return [_as_number(start), _as_number(end)], label
    if isinstance(span, list | tuple):
        span, asked = {str(at): value for at, value in enumerate(span)}, asked or "0,1"
    fields = with_paths(span) if isinstance(span, dict) else {}
    found = {role: fields.get(key) for role, key in (_asked_keys(asked) if asked else _keys(tuple(fields))).items()}
    start, end, length = map(_as_number, map(found.get, ("start", "end", "length")))
    end = start + length if end is None and type(start) is type(length) is int else end
    lists = (found.get("pair"), found.get("positions") if end is None else None)
    positions = next((own for own in lists if is_list_of(own, int | float | str)), None)
    return [start, end] if positions is None else list(map(_as_number, positions)), found["label"]


@functools.lru_cache(maxsize=256)
def _keys(keys: tuple[str, ...]) -> dict[str, str]:
    """Maps each role in `_KEYS` to one of a span's keys, or to "". Outer keys win over those of inner objects."""
    names = {last_name(str(key)).replace("_", ""): str(key) for key in reversed(keys)}
    found = {role: [names[name] for name in known.split() if name in names] for role, known in _KEYS.items()}
    return {role: min(own, key=lambda key: "." in key, default="") for role, own in found.items()}


def _asked_keys(asked: str) -> dict[str, str]:
    keys = [key.strip() for key in asked.split(",")]
    roles = ["positions"] if len(keys) == 2 else ["start", "length" if "len" in keys[1].lower() else "end"]
    return dict(zip([*roles, "label"], keys, strict=True))


def _as_number(value: Any) -> Any:
    """After a spreadsheet or a data frame, 10 is often 10.0 or "10"."""
    found = _WHOLE_NUMBER.fullmatch(str(value)) if isinstance(value, float | str) else None
    return int(found[1]) if found else value


def _points(span: Any) -> list[Any]:
    """Dataturks, BioC and BigBio have a list of places for each label."""
    places = span.get("points", span.get("locations", span.get("offsets"))) if isinstance(span, dict) else None
    places = [{"offsets": pair} for pair in places or ()] if is_list_of(places, list) else places
    return [span | place for place in places or ()] if is_list_of(places, dict) else [span]


def read_marks(records: list[Record], key: str, quotable: list[str], source: Source) -> bool:
    """Fills each record's `marks`. Returns whether spans list all their positions, which makes ends inclusive."""
    spans = [(record, *span) for record in records for span in _spans(record, key, source)]
    are_neighbours = all("index" in span and positions[-1] == positions[0] + 1 for _, positions, _, span in spans)
    are_lists = any(are_neighbours or len(positions) != 2 for _, positions, _, _ in spans)
    for record, positions, label, span in spans:
        gaps = [edge for pair in pairwise(positions) if are_lists and pair[1] != pair[0] + 1 for edge in pair]
        edges = [positions[0], *gaps, positions[-1]]
        quote = None if gaps else _quote(span, label, edges[0], edges[1], map(record.get, quotable))
        record.marks += [Mark(label, start, end, quote) for start, end in zip(edges[::2], edges[1::2], strict=True)]
        if gaps:
            source.count(GAP, record.line)
    return are_lists


def _spans(record: Record, key: str, source: Source) -> Iterator[tuple[list[int], str, Any]]:
    if (spans := [] if record.get(key) is None or record[key] == "" else listed(record[key])) is None:
        raise source.error(record.line, f'{key!r} holds {record[key]!r:.60}, not a list of spans like [[0, 3, "PER"]]')
    for span in (point for whole in spans for point in _points(whole)):
        positions, label = parts(span, source.options.span_fields)
        label, *others = (label or [""]) if isinstance(label, list) else [label]
        if isinstance(span, dict) and is_rejected(span):
            source.count("span that was rejected, left out", record.line)
        elif any(type(at) is not int for at in positions) or type(label) not in (str, int):
            raise source.error(record.line, advice(span) or f"a span needs a start, an end and a label: {span!r:.80}")
        elif not str(label).strip():
            source.count("span without a label, left out", record.line)
        else:
            source.count("label beyond a span's first, left out", record.line, len(others))
            yield positions, str(label).strip(), span


def advice(span: Any) -> str | None:
    """Suggests --span-fields, if the span has two numbers and a string for that flag to name."""
    values = list(with_paths(span).values()) if isinstance(span, dict) else span if isinstance(span, list) else []
    numbers = sum(2 if is_list_of(value, int) else type(_as_number(value)) is int for value in values)
    could_be_span = numbers > 1 and any(isinstance(value, str) or is_list_of(value, str) for value in values)
    return f"name the parts of the span {span!r:.120} with --span-fields START,END,LABEL" if could_be_span else None


def _quote(span: Any, label: str, start: int, end: int, quotable: Iterable[Any]) -> str | None:
    """Finds the span's copy of its own text, under any key. It shows whether the end is inclusive."""
    if isinstance(span, dict) and "text" in span:
        return span["text"] if isinstance(span["text"], str) else None
    others = [own for own in (span.values() if isinstance(span, dict) else span) if own and own != label]
    cuts = (own[start:stop] for own in quotable if isinstance(own, str | list) for stop in (end + 1, end))
    quotes = (cut if isinstance(cut, str) else " ".join(map(str, cut)) for cut in cuts)
    return next((quote for quote in quotes if quote in others), None) if len(span) > 3 else None
