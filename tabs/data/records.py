"""Sentences from records, as JSON, `datasets` rows and spreadsheets with a sentence a row hold them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from tabs.data import sheet, span_records, tag_layers, word_spans
from tabs.data.char_spans import UNLABELLED, to_sentences
from tabs.data.column_choice import find_column, looks_like_tag, names_tags, names_words, plain_name, rank_layer
from tabs.data.corpus import Findings, ReadOptions, Sentence
from tabs.data.sanity_checks import holds_words
from tabs.data.schemes import is_span_tag, usual_spelling
from tabs.data.source import Source
from tabs.data.span_records import Objects
from tabs.errors import InputError

TagNames = Mapping[str, Sequence[str]]  # the names behind a field's numbered tags
Records = Iterable[tuple[int, Any]]  # each with its line
_DERIVED = ("entities", "confidences", "suggested")  # what tabs itself writes beside tags
_OPENING, _SAMPLE = 20, 1000  # records
_EXAMPLE = 'like {"text": "Ada left", "label": [[0, 3, "PER"]]} or {"tokens": [...], "tags": [...]}'


def from_records(
    records: Records, file: str, options: ReadOptions, findings: Findings, tag_names: TagNames | None = None
) -> list[Sentence]:
    objects = list(_objects(records, file))
    if not objects:
        return []
    fields = span_records.fields_of(objects[:_SAMPLE])
    lists = [key for key, value in fields.items() if isinstance(value, list)]
    words = [key for key in lists if names_words(key) or key == options.word_column]
    if not lists and _is_a_word_a_record(objects, list(fields), file, options):
        rows = [(line, [_cell(one.get(key), (tag_names or {}).get(key)) for key in fields]) for line, one in objects]
        return sheet.from_body(list(fields), rows, Source(file, b"", options, findings))
    text = span_records.text_field(fields, options.word_column)
    has_words = any(not fields[key] or not isinstance(fields[key][0], dict) for key in words)
    if has_words or not (text or span_records.is_task(fields)):
        return _from_words(objects, file, options, findings, tag_names or {})
    opening = objects[:_OPENING]
    labelled = [one for _, one in opening if any(one[key] is not None for key in _tag_fields(one, options))]
    spaced = sum(_has_spaced_tags(one, text, options) for one in labelled) if text else 0
    if text is None or 2 * spaced <= len(labelled) or _spans_win(objects, options):
        return _from_text(objects, file, options, findings)
    split = [(line, _with_lists(record, text, options)) for line, record in objects]
    sentences = _from_words(split, file, replace(options, word_column=text), findings, {})
    if len(sentences) > 1 and all(len(sentence.tokens) == 1 for sentence in sentences):
        raise InputError(
            f"{file}:{objects[0][0]}: each record holds one word; name the field that tells their sentences apart "
            f"with --sentence-column, or give each a sentence, {_EXAMPLE}"
        )
    return sentences


def as_record(item: Any) -> Any:
    """From spaCy's (text, {"entities": ...}), or from Label Studio's stored annotation, which holds its task."""
    if isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str) and isinstance(item[1], dict):
        return {"text": item[0], **item[1]}
    if isinstance(item, dict) and "result" in item and isinstance(item.get("task"), dict):
        return item["task"] | {"annotations": [item]}
    return item


def _objects(records: Records, file: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{file}:{line}: expected an object {_EXAMPLE}, got {record!r:.60}")
        yield line, record


def _is_a_word_a_record(records: Objects, names: list[str], file: str, options: ReadOptions) -> bool:
    """Whether records of single words share a sentence's id, or have empty ones between them."""
    rows = [[_cell(record.get(name)) for name in names] for _, record in records[:200]]
    key = sheet.sentence_key(names, rows, len(names), file, options)
    if key is None:
        are_grouped = len(names) > 1 and not all(map(any, rows))
    else:
        are_grouped = any(after[key] in ("", before[key]) for before, after in pairwise(rows))
    columns = [[cell for cell in column if cell] for column in zip(*rows, strict=True)]
    words = [at for at, name in enumerate(names) if at != key and (names_words(name) or name == options.word_column)]
    if not (are_grouped and words):
        return False
    # Words may hold spaces, as in Vietnamese; then each has one entity tag.
    has_tags = any(cells and all(is_span_tag(cell) and len(cell.split()) == 1 for cell in cells) for cells in columns)
    words = [at for at in words if options.needs_tags or plain_name(names[at]).startswith(("word", "token", "form"))]
    return has_tags or any(2 * sum(map(holds_words, columns[at])) < len(columns[at]) for at in words)


def _cell(value: Any, names: Sequence[str] | None = None) -> str:
    if names and type(value) is int and 0 <= value < len(names):
        return names[value]
    return "" if value is None else str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _from_text(records: Objects, file: str, options: ReadOptions, findings: Findings) -> list[Sentence]:
    items = span_records.marked(records, file, options, findings)
    names = next((item.task.names for item in items if item.task and item.task.names), None)
    for item in items:  # a task that nobody has labelled does not show its project's names
        item.task = item.task and item.task._replace(names=item.task.names or names)
    marks = [(item, mark) for item in items for mark in item.marks if not item.is_plain]
    if len(marks) > 1 and all(mark.type == item.text[mark.start : mark.end] for item, mark in marks):
        raise InputError(f"{marks[0][0].place}: what would be its spans' labels are their text; write them {_EXAMPLE}")
    return to_sentences(items, options, findings)


def _tag_fields(record: dict[str, Any], options: ReadOptions) -> list[str]:
    return [key for key in record if names_tags(key) or plain_name(key) == plain_name(options.tag_column or "")]


def _spans_win(records: Objects, options: ReadOptions) -> bool:
    """Over tags for each word: they do over parts of speech, and over the list of types that GLiNER's files have."""
    fields = span_records.fields_of(records[:_SAMPLE])
    spans = span_records.span_fields(record for _, record in records)
    if options.tag_column is not None:
        asked = [value for key, value in fields.items() if plain_name(key) == plain_name(options.tag_column)]
        return not any(map(_tags_in, asked)) and bool(spans or any(asked))
    for key in filter(names_tags, fields) if spans else ():
        counts = Counter(tag for _, record in records[:_SAMPLE] for tag in _tags_in(record.get(key)))
        kind = rank_layer(key, counts).kind
        may_be_entities = kind == tag_layers.Kind.OTHER and all(tag == "O" or tag.isdecimal() for tag in counts)
        if counts and (kind == tag_layers.Kind.ENTITIES or (may_be_entities and isinstance(fields[key], list))):
            return False
    return bool(spans)


def _tags_in(value: Any) -> list[str]:
    tags = split_tags(value) if isinstance(value, str) else value if isinstance(value, list) else []
    return [str(tag) for tag in tags if isinstance(tag, str | int)]


def _has_spaced_tags(record: dict[str, Any], text: str, options: ReadOptions) -> bool:
    """Whether a field has a tag for each of the text's words, in a list or with spaces or commas between them."""
    words = len(record[text].split()) if isinstance(record.get(text), str) else 0
    for key in _tag_fields(record, options):
        tags = split_tags(record[key]) if isinstance(record[key], str) else record[key]
        if isinstance(tags, list) and tags and all(isinstance(tag, str) for tag in tags):
            marks_entities = all(is_span_tag(usual_spelling(tag)) for tag in tags)
            if marks_entities or (len(tags) == words > 1 and (words > 3 or all(map(looks_like_tag, tags)))):
                return True
    return False


def split_tags(cell: str) -> list[str]:
    """A comma is a part of speech too, so it parts tags only where nothing else does."""
    spaced = cell.split()
    has_commas = "," in cell.strip(", ") and all(len(tag) > 1 and tag.endswith(",") for tag in spaced[:-1])
    return cell.replace(",", " ").split() if has_commas else spaced


def _with_lists(record: dict[str, Any], text: str, options: ReadOptions) -> dict[str, Any]:
    words = record[text].split() if isinstance(record.get(text), str) else None
    lists = {key: split_tags(record[key]) for key in _tag_fields(record, options) if isinstance(record[key], str)}
    if len(lists) > 1:  # the others may label the whole sentence
        lists = {key: tags for key, tags in lists.items() if len(tags) == len(words or ())} or lists
    return record | lists | {text: words}


def _from_words(
    records: Objects, file: str, options: ReadOptions, findings: Findings, tag_names: TagNames
) -> list[Sentence]:
    fields = span_records.fields_of(records[:_SAMPLE])
    lists = [key for key, value in fields.items() if isinstance(value, list)]
    first = f"{file}:{records[0][0]}"
    named = dict.fromkeys(filter(names_words, lists), 0)
    words = _choose("--word-column", options.word_column, list(fields), named, first, findings)
    spans = span_records.span_field(records, file, options, findings) if _spans_win(records, options) else None
    if spans and word_spans.counts_characters(records, file, words, spans):
        renamed = [(at, {"tokens" if key == words else key: one[key] for key in one}) for at, one in records]
        return _from_text(renamed, file, options, findings)
    # Other lists with an entry for each word are columns that were not chosen, and no metadata.
    columns = [key for key in lists if _is_column(records, key, words)]
    tags = None
    if spans is None and (options.needs_tags or options.tag_column is not None):
        ranks = _ranks(records[:_SAMPLE], [key for key in lists if key != words], columns, tag_names)
        tags = _choose("--tag-column", options.tag_column, list(fields), ranks, first, findings)
    last = word_spans.end_shift(records, file, words, spans, options) if spans and options.needs_tags else 0
    used = {words, spans, tags, *_DERIVED, *columns}

    sentences = []
    for line, record in records:
        place, found = f"{file}:{line}", []
        marks = span_records.spans_of(record, spans, place) if spans and options.needs_tags else None
        is_labelled = marks is not None if tags is None else record.get(tags, []) is not None
        if options.needs_tags and (span_records.is_rejected(record) or not is_labelled):
            findings.count(UNLABELLED, place)
            continue
        tokens = _list(record, words, place)
        if not all(isinstance(token, str) and token for token in tokens):
            raise InputError(f"{place}: {words!r} must hold only strings, and no empty one")
        if tags is not None and record.get(tags, []) is not None:
            found = [_tag(value, tag_names.get(tags), place, findings) for value in _list(record, tags, place)]
            if len(found) != len(tokens):
                raise InputError(f"{place}: {len(tokens)} words in {words!r} but {len(found)} tags in {tags!r}")
        elif marks is not None:
            found = word_spans.tags_of(marks, last, len(tokens), place, findings)
        if tokens or not options.needs_tags:
            own = {key: record[key] for key in record if key not in used}
            text = own.pop("text") if isinstance(own.get("text"), str) else None
            sentences.append(Sentence(tokens, found, line, file, text, fields=own))
        else:
            findings.count("sentence without words, skipped", place)
    return sentences


def _ranks(
    records: Objects, lists: list[str], columns: list[str], tag_names: TagNames
) -> dict[str, tuple[bool, tag_layers.Rank]]:
    """Of the lists that may be the tags, by their name or because they mark entities."""
    ranks = {}
    for key in lists:
        values = [value for _, record in records if isinstance(record.get(key), list) for value in record[key]]
        if all(isinstance(value, str | int | None) for value in values) and (values or key not in _DERIVED):
            rank = rank_layer(key, Counter(_cell(value, tag_names.get(key)) for value in values))
            if rank.is_named or (rank.kind == tag_layers.Kind.ENTITIES and key in columns and key not in _DERIVED):
                ranks[key] = rank
    return {key: (key in columns or rank.has_prefixes, rank) for key, rank in ranks.items()}


def _choose(
    flag: str, asked: str | None, keys: list[str], ranks: Mapping[str, Any], place: str, findings: Findings
) -> str:
    """The last of the highest rank."""
    what = "words" if flag == "--word-column" else "tags"
    if asked is not None:
        return asked if asked in keys else keys[find_column(flag, asked, keys, len(keys), place.rpartition(":")[0])]
    if not ranks:
        raise InputError(f"{place}: none of the fields {keys} is a list of {what}; name it with {flag}")
    chosen = max(reversed(list(ranks)), key=ranks.__getitem__)
    if len(ranks) > 1:
        findings.chose(f"fields {', '.join(ranks)} hold {what}; using {chosen} ({flag})")
    return chosen


def _is_column(records: Objects, key: str, words: str) -> bool:
    pairs = ((record[key], record.get(words)) for _, record in records if record.get(key) is not None)
    return all(isinstance(own, list) and isinstance(other, list) and len(own) == len(other) for own, other in pairs)


def _list(record: dict[str, Any], field: str, place: str) -> list[Any]:
    if not isinstance(record.get(field), list):
        raise InputError(f"{place}: no list under {field!r}")
    return record[field]


def _tag(value: object, names: Sequence[str] | None, place: str, findings: Findings) -> str:
    if isinstance(value, str) and value.strip():
        return value.strip()
    if not isinstance(value, int) or isinstance(value, bool) or value < 0:
        raise InputError(f"{place}: {value!r} is not a tag")
    if names is None:
        findings.chose("the tags are numbers without names, so they are scored as plain tags, not as entities")
        return str(value)
    if value >= len(names):
        raise InputError(f"{place}: tag number {value}, but only {len(names)} tags have names")
    return names[value]
