"""Which of a record's fields has the words or the text, and which the labels: a tag for each word, or spans."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from tabs.data import clues
from tabs.data.clues import Kind, holds_words, is_list_of, mostly
from tabs.data.corpus import EXAMPLE
from tabs.data.records import span_layouts
from tabs.data.records.record import Record, fields_of
from tabs.data.records.span_layouts import listed
from tabs.data.schemes import is_entity_tag
from tabs.data.source import Source
from tabs.data.text.char_spans import HINTS, SPANS_HINT

TagNames = Mapping[str, Sequence[str]]  # the names behind a field's numbered tags
DERIVED = ("entities", "confidences", "suggested")  # what tabs itself writes beside tags
_OPENING, _SAMPLE = 20, 1000  # how many records show what a field holds, and how many show its tags


def words_and_text(records: list[Record], source: Source) -> tuple[str, str]:
    """Names the field with a list of words and the one with a text, or "". Outer fields win over inner ones."""
    asked, own, fields = source.options.word_column, fields_of(record.own for record in records), fields_of(records)
    if asked is not None and asked not in fields and clues.text_field(fields, asked) is None:
        asked = list(own)[source.column("--word-column", asked, list(own))]
    lists = [key for key, value in fields.items() if isinstance(value, list) and not listed(value)]
    for visible in (fields,) if asked in fields else (own, fields):
        text = clues.text_field(visible, asked) or ""
        named = [key for key in lists if (key == asked if asked in fields else clues.names_words(key))]
        named = [key for key in named if key in visible and (fields[key] or not text)]
        if len(named) > 1:
            source.findings.chose(f"fields {', '.join(named)} hold words; using {named[-1]} (--word-column)")
        if named or text:
            return "".join(named[-1:]), text
    # --word-column is suggested only for a field of several words, beside something that may be their labels.
    could_be = [key for key in fields if any(_is_prose(record.get(key)) for record in records[:_OPENING])]
    if source.options.needs_tags and not (span_layouts.span_fields([fields]) or _span_advice(fields)):
        could_be = [key for key in could_be if any(is_column(records, other, key) for other in fields.keys() - {key})]
    advice = f"name one of {could_be!r:.120} with --word-column" if could_be else f"write it {EXAMPLE}"
    raise source.error(records[0].line, f"no field is named for a text or words; {_inner_records(fields) or advice}")


def labels(records: list[Record], words: str, source: Source, tag_names: TagNames) -> tuple[str, bool]:
    """Names the field of labels, or "" if none is needed, and says whether it holds spans. `words` may name a text."""
    fields, asked = fields_of(records), source.options.tag_column
    spans = span_layouts.span_fields(records, source.options.span_fields)
    others = [key for key, value in fields_of(records[:_SAMPLE]).items() if key != words and not listed(value)]
    tags = {key: own for key in others if (own := _tags(records, key, words, tag_names))}
    blank = [key for key, value in fields.items() if value == [] or (value is None and clues.names_predictions(key))]
    layers = {key: Counter(tags.get(key, ())) for key in (*tags, *blank)} | dict.fromkeys(spans)
    ours = "tags" if {"tags", *DERIVED[:2]} <= set(fields) else str(fields.get(SPANS_HINT, ""))
    source.findings.layers = {ours: layers[ours]} if ours in layers else layers
    from_predict = DERIVED[:2] if ours == "tags" else ()
    known = {key.partition(".")[0] for key in (words, HINTS, *source.findings.layers, *from_predict)}
    source.findings.unread |= {key: value for key, value in fields.items() if key.partition(".")[0] not in known}

    # Lists under a usual name, which are all empty or hold spans of an unknown layout.
    usual = [key for key in fields if clues.plain_name(key) in span_layouts.USUAL_FIELDS and key not in spans]
    usual = [key for key in usual if any(listed(record.get(key)) is not None for record in records)]
    wanted = clues.plain_name(asked or (ours if ours in (*spans, *blank) else ""))
    found = [key for name in (clues.plain_name, clues.last_name) for key in fields if wanted and name(key) == wanted]
    if found or (asked and not (spans or usual)):
        key = found[0] if found else list(fields)[source.column("--tag-column", wanted, list(fields))]
        return key, key in spans or (key not in tags and listed(fields[key]) is not None)

    predicted = list(filter(clues.names_predictions, [*spans, *tags]))
    usual = [key for key in usual if fields[key] or (isinstance(fields[words], str) and not predicted)]
    for visible in (fields_of(record.own for record in records), fields):
        keys = [key for key in (*spans, *tags) if key in visible and key not in predicted]
        keys = keys if set(spans).isdisjoint(gold := list(filter(clues.names_gold, keys))) else gold
        own_spans, own_tags = [key for key in keys if key in spans], {key: tags[key] for key in keys if key in tags}
        if key := _best_tags(records, own_tags, words, bool(own_spans or asked), source):
            return key, False
        if own_spans or usual:
            return _the_spans(records, own_spans or usual[:1], source), True
    if not source.options.needs_tags:
        return "", True
    unnamed = (f"if {key} has the tags, pass --tag-column {key}" for key in tags if is_column(records, key, words))
    causes = chain(map(clues.only_predictions, predicted), unnamed, [_inner_records(fields), _span_advice(fields)])
    cause = next(filter(None, causes), f"write them {EXAMPLE}")
    raise source.error(records[0].line, f"none of its records has spans or tags; {cause}")


def as_list(value: Any) -> Any:
    """Splits a string of tags. A comma is also a part of speech, so it separates them only if every tag has one."""
    if not isinstance(value, str):
        return value
    has_commas = "," in value.strip(", ") and all(len(tag) > 1 and tag.endswith(",") for tag in value.split()[:-1])
    return (value.replace(",", " ") if has_commas else value).split()


def is_column(records: list[Record], key: str, words: str) -> bool:
    """Whether the field has an entry for each word."""
    pairs = ((as_list(record[key]), record.words(words)) for record in records if record.get(key) is not None)
    return all(isinstance(own, list) and len(own) == len(other) for own, other in pairs)


def cell(value: Any, names: Sequence[str] | None = None) -> str:
    if names and type(value) is int and 0 <= value < len(names):
        return names[value]
    return "" if value is None else str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _tags(records: list[Record], key: str, words: str, tag_names: TagNames) -> list[str]:
    """The tags that the first records have under `key`. Empty if the field cannot hold tags."""
    filled = [record for record in records[:_SAMPLE] if isinstance(record.get(key), str | list)]
    fits = mostly(_look_like_tags(as_list(record[key]), record.words(words)) for record in filled[:_OPENING])
    are_lists = all(isinstance(record.get(name), list) for record in filled[:1] for name in (key, words))
    if clues.names_words(key) or not (are_lists or fits):
        return []
    values = [value for record in filled for value in as_list(record[key])]
    is_flat = is_list_of(values, str | int | None)
    return [cell(value, tag_names.get(key)) for value in values] if is_flat or clues.names_predictions(key) else []


def _look_like_tags(tags: list[Any], words: list[Any]) -> bool:
    """In a record with a text, a list or a string more often holds something else, such as keywords."""
    if not (tags and all(isinstance(tag, str) for tag in tags)):
        return False
    fits = len(tags) == len(words) > 1 and (len(tags) > 3 or all(map(clues.looks_like_tag, tags)))
    return fits or all(map(is_entity_tag, tags))


def _best_tags(records: list[Record], tags: dict[str, list[str]], words: str, has_spans: bool, source: Source) -> str:
    """Names the field of tags, or "" if spans win, as they do over parts of speech and GLiNER's list of types."""
    ranks = {}
    for key, own in tags.items():
        rank, fits = clues.rank(key, Counter(own)), is_column(records, key, words)
        may_be_entities = rank.kind == Kind.OTHER and all(tag == "O" or tag.isdecimal() for tag in set(own))
        beats_spans = rank.is_named and (rank.kind == Kind.ENTITIES or may_be_entities)
        if beats_spans if has_spans else rank.is_named or (rank.kind == Kind.ENTITIES and fits):
            ranks[key] = (fits or rank.has_prefixes, rank)
    best = max(ranks.values(), default=None)
    chosen = clues.fullest({key: tags[key] for key in ranks if ranks[key] == best}) if ranks else ""
    if len(ranks) > 1 and source.options.needs_tags:
        source.findings.chose(f"fields {', '.join(ranks)} hold tags; using {chosen} (--tag-column)")
    return chosen


def _the_spans(records: list[Record], keys: list[str], source: Source) -> str:
    options = source.options
    for record in records if len(keys) > 1 and options.needs_tags else ():
        spans = (listed(record.get(key)) or () for key in keys)
        if len({frozenset(repr(span_layouts.parts(span, options.span_fields)) for span in own) for own in spans}) > 1:
            raise source.error(record.line, f"{' and '.join(keys)} hold different spans; name one with --tag-column")
    if options.tag_column and options.needs_tags:
        source.findings.chose(f"no spans under {options.tag_column}; using {keys[0]} (--tag-column)")
    return keys[0]


def _is_prose(value: Any) -> bool:
    text = " ".join(value) if is_list_of(value, str) else value
    return isinstance(text, str) and holds_words(text) and any(map(str.isalpha, text))


def _span_advice(fields: dict[str, Any]) -> str | None:
    """Suggests --span-fields, if some field holds what that flag could read as spans."""
    spans = (span for key in fields if key != "tokens" for span in listed(fields[key]) or ())
    return next(filter(None, map(span_layouts.advice, spans)), None)


def _inner_records(fields: dict[str, Any]) -> str | None:
    firsts = {key: value[0] for key, value in fields.items() if value and isinstance(value, list)}
    keys = [key for key, first in firsts.items() if isinstance(first, dict) and _span_advice(first)]
    return f"if the records are in {keys[0]}, pass --records {keys[0]}" if keys else None
