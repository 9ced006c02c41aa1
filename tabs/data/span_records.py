"""Records of text with character spans, as Label Studio, doccano, Prodigy, Dataturks and spaCy's pairs have them."""

import re
from typing import Any

from tabs.data import hints
from tabs.data.char_spans import Mark, Marked
from tabs.data.corpus import Findings, ReadOptions, Task
from tabs.data.table import plain_name
from tabs.data.words import aligned
from tabs.errors import InputError

SPAN_FIELDS = ("spans", "entities", "label", "labels", "annotations", "annotation", "ents", "ner")
TEXT_FIELDS = ("text", "data", "content", "sentence", "document", "full_text", "body", "utterance", "source_text")
_WHOLE_NUMBER = re.compile(r"([0-9]{1,15})(\.0)?")
_SPACED_WORDS = ("tokens", "words")
_TASK_FIELDS = ("annotations", "completions", "predictions")
_STARTS = ("start", "start_offset", "start_char", "begin", "start_idx", "start_index", "offset_start")
_ENDS = ("end", "end_offset", "end_char", "end_idx", "end_index", "offset_end")
_LABELS = ("label", "labels", "type", "entity_type", "entity_group", "tag", "entity")


def is_task(record: dict[str, Any]) -> bool:
    return isinstance(record.get("data"), dict) and not isinstance(record.get("text"), str)


def text_field(record: dict[str, Any], asked: str | None = None) -> str | None:
    names = {plain_name(key): key for key, value in reversed(record.items()) if isinstance(value, str)}
    wanted = [plain_name(asked or "text"), *TEXT_FIELDS, *_SPACED_WORDS]
    return next((names[name] for name in wanted if name in names), None)


def span_field(record: dict[str, Any], asked: str | None = None) -> str | None:
    """One that holds spans, by its name or its content; or else an empty one of the usual names."""
    lists = {plain_name(key): key for key, value in record.items() if isinstance(value, list)}
    asked = asked or hints.span_field(record)
    if asked is not None and plain_name(asked) in lists:
        return lists[plain_name(asked)]
    named = [lists[name] for name in SPAN_FIELDS if name in lists]
    others = [key for key in lists.values() if record[key] and _is_labelled_span(record[key][0]) and key != "tokens"]
    filled = [key for key in [*named, *others] if record[key] and isinstance(record[key][0], list | tuple | dict)]
    return next(iter(filled or [key for key in named if not record[key]]), None)


def marked(record: dict[str, Any], file: str, line: int, options: ReadOptions, findings: Findings) -> Marked | None:
    """None for a record that nobody accepted."""
    item = Marked("", [], file, line)
    spans = (_from_task if is_task(record) else _from_flat)(record, item, options, findings)
    if options.needs_tags:
        if spans is None or record.get("answer") in ("reject", "ignore"):
            findings.count("record that is rejected, unlabelled or empty, skipped", item.place)
            return None
        item.marks = [mark for span in spans for mark in marks_of(span, item.place, findings, item.text)]
    meta = item.fields.get("meta")
    if isinstance(meta, dict) and hints.FIELD in meta:
        item.fields |= {"meta": {key: meta[key] for key in meta if key != hints.FIELD}, hints.FIELD: meta[hints.FIELD]}
        item.fields = {key: value for key, value in item.fields.items() if (key, value) != ("meta", {})}
    hints.apply(item.fields.pop(hints.FIELD, None), item)
    return item


def check_fields(records: list[tuple[int, dict[str, Any]]], file: str, asked: str | None, findings: Findings) -> None:
    """A record whose spans cannot be read must not pass for one without entities."""
    found = [(line, record, span_field(record, asked)) for line, record in records]
    used = {key for _, record, key in found if key and record[key]} or {key for _, _, key in found if key}
    if not used:
        raise InputError(
            f"{file}:{records[0][0]}: none of its records has spans under {asked or ', '.join(SPAN_FIELDS[:5])}; "
            "if another field has them, name it with --tag-column"
        )
    if asked is not None and plain_name(asked) not in map(plain_name, used):
        findings.chose(f"no spans under {asked}; using {', '.join(sorted(used))} (--tag-column)")
    for line, record, own in found:
        for key in () if own and record[own] else filter(used.__contains__, record):
            if record[key] and str(record[key]).strip():
                raise InputError(
                    f'{file}:{line}: {key!r} holds {record[key]!r:.60}, not a list of spans like [[0, 3, "PER"]]; '
                    "mend it, or name another field with --tag-column"
                )


def marks_of(span: Any, place: str, findings: Findings, text: str = "") -> list[Mark]:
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
    quoted = None
    if isinstance(span, dict):  # under any name, a quote shows that the end is the last character
        longer = (own for own in span.values() if isinstance(own, str) and len(own) == end + 1 - start)
        quoted = span.get("text", next((own for own in longer if own != label and text.startswith(own, start)), None))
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


def _is_labelled_span(value: Any) -> bool:
    start, end, label = parts(value)
    return type(start) is type(end) is int and isinstance(label, str | list)


def _from_flat(record: dict[str, Any], item: Marked, options: ReadOptions, _: Findings) -> list[Any] | None:
    text, spans = text_field(record, options.word_column), span_field(record, options.tag_column)
    if text is None:
        raise InputError(f"{item.place}: no text among the fields {list(record)!r:.80}; name it with --word-column")
    item.text, tokens = record[text], record.get("tokens")
    if isinstance(tokens, list) and tokens and all(isinstance(token, dict) for token in tokens):  # Prodigy's own
        words = hints.checked_words([(token.get("start"), token.get("end")) for token in tokens], item)
        item.words = [(start, end) for start, end in words if item.text[start:end].strip()]
    elif isinstance(tokens, list) and tokens and all(isinstance(token, str) and token for token in tokens):
        item.words = aligned(tokens, item.text)
    item.fields = {key: value for key, value in record.items() if key not in (text, spans, "tokens")}
    # Label Studio's flat exports list the tasks that nobody has opened too.
    return record.get(spans or "") or (None if record.get("annotation_id", 0) in ("", None) else [])


def _from_task(record: dict[str, Any], item: Marked, options: ReadOptions, findings: Findings) -> list[Any] | None:
    kind = next((name for name in _TASK_FIELDS if name in record), "annotations")
    made = _objects(record.get(kind), kind, item.place)
    made = [one for one in made if not (one.get("was_cancelled") or one.get("skipped"))]
    made.sort(key=lambda one: one.get("ground_truth") is True)
    results = _objects(made[-1].get("result"), "result", item.place) if made else []
    regions = [result for result in results if result.get("type", "labels") == "labels"]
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
