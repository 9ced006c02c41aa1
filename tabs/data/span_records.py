"""Records of text with character spans, as Label Studio, doccano, Prodigy, Dataturks and spaCy's pairs have them."""

import re
from collections.abc import Iterable
from typing import Any

from tabs.data import hints
from tabs.data.char_spans import UNLABELLED, Mark, Marked
from tabs.data.column_choice import names_words, plain_name
from tabs.data.corpus import Findings, ReadOptions, Task
from tabs.data.words import aligned
from tabs.errors import InputError

Objects = list[tuple[int, dict[str, Any]]]  # each with its line
SPAN_FIELDS = ("spans", "entities", "label", "labels", "annotations", "annotation", "ents", "ner")
TEXT_FIELDS = ("text", "data", "content", "sentence", "document", "full_text", "body", "utterance", "source_text")
_WHOLE_NUMBER = re.compile(r"([0-9]{1,15})(\.0)?")
_ADDRESS = re.compile(r"/data/.+|\w+://\S+|[^\s/]*+/\S+\.\w{1,5}")
_TASK_FIELDS = ("annotations", "completions", "predictions")
_STARTS = ("start", "start_offset", "start_char", "begin", "start_idx", "start_index", "offset_start")
_ENDS = ("end", "end_offset", "end_char", "end_idx", "end_index", "offset_end")
_LABELS = ("label", "labels", "type", "entity_type", "entity_group", "tag", "entity")


def is_task(record: dict[str, Any]) -> bool:
    return isinstance(record.get("data"), dict) and not isinstance(record.get("text"), str)


def is_rejected(labelled: dict[str, Any]) -> bool:
    """Prodigy has an answer to a record, and may have one to each span."""
    return labelled.get("answer") in ("reject", "ignore")


def text_field(record: dict[str, Any], asked: str | None = None) -> str | None:
    texts = [key for key, value in record.items() if isinstance(value, str)]
    for name in (plain_name(asked or "text"), *TEXT_FIELDS):
        for key in texts:
            if plain_name(key) in (name, f"{name}s"):
                return key
    return next(filter(names_words, texts), None)


def fields_of(records: Objects) -> dict[str, Any]:
    """Every field of the file, with the first value that is not empty."""
    fields: dict[str, Any] = {}
    for _, record in records:
        for key, value in record.items():
            if not fields.get(key) and (value is not None or key not in fields):
                fields[key] = value
    return fields


def span_fields(records: Iterable[dict[str, Any]]) -> list[str]:
    """Those that hold spans in some record, whatever they are called."""
    found: dict[str, None] = {}
    for record in records:
        for key, value in record.items():
            if key not in found and value and isinstance(value, list | dict) and _holds_spans(key, value):
                found[key] = None
    return list(found)


def span_field(records: Objects, file: str, options: ReadOptions, findings: Findings) -> str | None:
    """The one field that has the spans of the whole file."""
    fields = fields_of(records)
    asked = options.tag_column or next(filter(None, (hints.span_field(record) for _, record in records)), None)
    for key, value in fields.items():
        if plain_name(key) == plain_name(asked or "") and isinstance(value, list | dict):
            return key
    filled = span_fields(record for _, record in records)
    for line, record in records if len(filled) > 1 and options.needs_tags else ():
        if len({frozenset(repr(parts(span)) for span in _listed(record.get(key)) or ()) for key in filled}) > 1:
            raise InputError(f"{file}:{line}: {' and '.join(filled)} hold different spans; name one with --tag-column")
    named = [key for name in SPAN_FIELDS for key in fields if plain_name(key) == name]
    chosen = next(iter(filled or [key for key in named if _may_hold_spans(records, key)]), None)
    if chosen and options.tag_column and options.needs_tags:
        findings.chose(f"no spans under {asked}; using {chosen} (--tag-column)")
    return chosen


def spans_of(record: dict[str, Any], field: str | None, place: str) -> list[Any] | None:
    """None where nobody has labelled the record, which is not to say that it has no entities."""
    value = record.get(field or "")
    if is_rejected(record):
        return None
    if value is None or (isinstance(value, str) and not value.strip()):
        # Prodigy and Label Studio leave the field out where somebody looked and found nothing.
        return [] if record.get("answer") == "accept" or record.get("annotation_id") not in ("", None) else None
    if (spans := _listed(value)) is None:
        raise InputError(
            f'{place}: {field!r} holds {value!r:.60}, not a list of spans like [[0, 3, "PER"]]; '
            "fix it, or name another field with --tag-column"
        )
    return spans


def marked(records: Objects, file: str, options: ReadOptions, findings: Findings) -> list[Marked]:
    """Without the records that nobody accepted, if tags are needed."""
    flat = [(line, record) for line, record in records if not is_task(record)]
    text, field = text_field(fields_of(flat), options.word_column), span_field(flat, file, options, findings)
    if flat and field is None and options.needs_tags:
        raise InputError(
            f"{file}:{flat[0][0]}: none of its records has spans under "
            f"{options.tag_column or ', '.join(SPAN_FIELDS[:5])}; if another field has them, name it with --tag-column"
        )
    # A model's predictions stand in for labels only in a file that has no place for people's.
    kinds = _TASK_FIELDS[:2] if any(key in one for _, one in records for key in _TASK_FIELDS[:2]) else _TASK_FIELDS
    items = []
    for line, record in records:
        item = Marked("", [], file, line)
        if is_task(record):
            spans = _from_task(record, kinds, item, options, findings)
        else:
            _from_flat(record, text, field, item)
            spans = spans_of(record, field, item.place) if options.needs_tags else None
        if options.needs_tags and spans is None:
            findings.count(UNLABELLED, item.place)
            continue
        if options.needs_tags:
            item.marks = [mark for span in spans or () for mark in marks_of(span, item.place, findings, item.text)]
        _apply_hints(item)
        items.append(item)
    if options.word_column is None:
        _refuse_addresses(items)
    return items


def _apply_hints(item: Marked) -> None:
    meta = item.fields.get("meta")
    if isinstance(meta, dict) and hints.FIELD in meta:
        item.fields |= {"meta": {key: meta[key] for key in meta if key != hints.FIELD}, hints.FIELD: meta[hints.FIELD]}
        item.fields = {key: value for key, value in item.fields.items() if (key, value) != ("meta", {})}
    hints.apply(item.fields.pop(hints.FIELD, None), item)


def _refuse_addresses(items: list[Marked]) -> None:
    """Label Studio exports the place of an uploaded file, and not the text in it."""
    found = [item for item in items if _ADDRESS.fullmatch(item.text)]
    if 2 * len(found) > len(items):
        raise InputError(
            f"{found[0].place}: the text {found[0].text!r:.60} is a path or a URL; put that file's content in its "
            "place, or name the field that has the text with --word-column"
        )


def _holds_spans(key: str, value: Any) -> bool:
    if isinstance(value, list) and not isinstance(value[0], list | tuple | dict):
        return False
    name = plain_name(key)
    if name == "tokens" or "relation" in name or (isinstance(value, dict) and name not in SPAN_FIELDS):
        return False
    first = next(iter(_listed(value) or ()), None)
    start, end, label = parts(first)
    if name in SPAN_FIELDS:
        return None not in (start, end) or (isinstance(first, dict) and "points" in first)
    return type(start) is type(end) is int and isinstance(label, str | list)


def _may_hold_spans(records: Objects, key: str) -> bool:
    return any(_listed(record.get(key)) is not None for _, record in records)


def _listed(value: Any) -> list[Any] | None:
    """The spans of a list; of {TYPE: [[start, end]]} or {TYPE: {text: [[start, end]]}}; or of a list for each part."""
    if isinstance(value, list):
        return None if value and not isinstance(value[0], list | tuple | dict) else value
    if not isinstance(value, dict):
        return None
    if any(key in _STARTS for key in value):
        is_even = all(isinstance(own, list) for own in value.values()) and len(set(map(len, value.values()))) == 1
        return [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)] if is_even else None
    spans = []
    for label, own in value.items():
        for text, pairs in own.items() if isinstance(own, dict) else [(None, own)]:
            if not (isinstance(pairs, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs)):
                return None
            spans += [{"label": label, "text": text, "span": pair} for pair in pairs]
    return spans


def marks_of(span: Any, place: str, findings: Findings, text: str = "") -> list[Mark]:
    if isinstance(span, dict) and is_rejected(span):
        findings.count("span that was rejected, left out", place)
        return []
    if isinstance(span, dict) and isinstance(span.get("points"), list):  # Dataturks
        points = [
            point | {"label": span.get("label")} if isinstance(point, dict) else point for point in span["points"]
        ]
        return [mark for point in points for mark in marks_of(point, place, findings)]
    start, end, label = parts(span)
    start, end = _as_number(start), _as_number(end)
    if isinstance(label, list) and len(label) > 1:
        findings.count("span with several labels, of which the first was used", place)
    label = next(iter(label), "") if isinstance(label, list) else label
    if type(start) is not int or type(end) is not int or type(label) not in (str, int):
        raise InputError(f"{place}: a span needs a start, an end and a label, but one is {span!r:.80}")
    if not str(label).strip():
        findings.count("span without a label, left out", place)
        return []
    # Under any name, a quote shows whether the end is the last character.
    others = [own for own in (span.values() if isinstance(span, dict) else span[3:]) if own and own != label]
    quoted = next((own for own in (text[start : end + 1], text[start:end]) if own in others), None)
    quoted = span.get("text", quoted) if isinstance(span, dict) else quoted
    return [Mark(str(label).strip(), start, end, quoted if isinstance(quoted, str) else None)]


def parts(span: Any) -> tuple[Any, Any, Any]:
    if isinstance(span, list | tuple) and len(span) >= 3:
        is_label_first = isinstance(span[0], str) and not isinstance(span[2], str)
        return (span[1], span[2], span[0]) if is_label_first else (span[0], span[1], span[2])
    if not isinstance(span, dict):
        return None, None, None
    start, end, label = (next((span[key] for key in keys if key in span), None) for keys in (_STARTS, _ENDS, _LABELS))
    pair = span.get("span", span.get("offsets"))
    return (pair[0], pair[1], label) if isinstance(pair, list) and len(pair) == 2 else (start, end, label)


def _as_number(value: Any) -> Any:
    """After a spreadsheet or a data frame, 10 is often 10.0 or "10"."""
    found = _WHOLE_NUMBER.fullmatch(str(value)) if isinstance(value, float | str) else None
    return int(found[1]) if found else value


def _from_flat(record: dict[str, Any], text: str | None, spans: str | None, item: Marked) -> None:
    if text not in record or not isinstance(record[text], str | None):
        raise InputError(f"{item.place}: no text among the fields {list(record)!r:.80}; name it with --word-column")
    item.text, tokens = record[text] or "", record.get("tokens")
    if isinstance(tokens, list) and tokens and all(isinstance(token, dict) for token in tokens):  # Prodigy's own
        words = hints.checked_words([(token.get("start"), token.get("end")) for token in tokens], item)
        item.words = [(start, end) for start, end in words if item.text[start:end].strip()]
    elif isinstance(tokens, list) and tokens and all(isinstance(token, str) and token for token in tokens):
        item.words = aligned(tokens, item.text)
    item.fields = {key: value for key, value in record.items() if key not in (text, spans, "tokens")}


def _from_task(
    record: dict[str, Any], kinds: Iterable[str], item: Marked, options: ReadOptions, findings: Findings
) -> list[Any] | None:
    kind = next((name for name in kinds if name in record), "annotations")
    made = _objects(record.get(kind), kind, item.place)
    made = [one for one in made if not (one.get("was_cancelled") or one.get("skipped"))]
    made.sort(key=lambda one: one.get("ground_truth") is True)
    results = _objects(made[-1].get("result"), "result", item.place) if made else []
    regions = [result for result in results if str(result.get("type", "labels")).strip() == "labels"]
    regions = [region for region in regions if options.tag_column in (None, region.get("from_name"))]
    names = next(((one["from_name"], one["to_name"]) for one in regions if {"from_name", "to_name"} <= set(one)), None)

    data = record["data"]
    texts = [key for key, value in data.items() if isinstance(value, str)]
    text = text_field(data, options.word_column or (names and str(names[1]))) or (texts[0] if len(texts) == 1 else None)
    if text is None:
        raise InputError(f"{item.place}: which of the fields {texts!r:.80} is the text? Name it with --word-column")
    item.text, item.task = data[text], Task(data, names)
    own = {key: record[key] for key in ("id", "meta") if record.get(key) not in (None, {})}
    others = {key: value for key, value in data.items() if key != text and (key, value) not in own.items()}
    item.fields = own | {f"data_{key}" if key in own else key: value for key, value in others.items()}
    if not made:
        return None
    for problem, times in {
        "task without annotations, whose prediction was used": kind == "predictions",
        "task annotated more than once, whose ground truth or last annotation was used": len(made) > 1,
        "result that is no span of text with a label, left out": len(results) - len(regions),
    }.items():
        if times and options.needs_tags:
            findings.count(problem, item.place, times)
    return [{"labels": []} | value if isinstance(value := region.get("value"), dict) else value for region in regions]


def _objects(value: Any, name: str, place: str) -> list[dict[str, Any]]:
    if value and not (isinstance(value, list) and all(isinstance(part, dict) for part in value)):
        raise InputError(f"{place}: a task's {name} must be a list of objects, not {value!r:.60}")
    return value or []
