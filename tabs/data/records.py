"""Sentences from records, as JSON, `datasets` rows and spreadsheets with a sentence a row hold them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from tabs.data import span_records, word_spans
from tabs.data.char_spans import to_sentences
from tabs.data.corpus import Findings, ReadOptions, Sentence
from tabs.data.schemes import is_span_tag, usual_spelling
from tabs.data.table import find_column, looks_like_tag, names_tags, names_words, plain_name
from tabs.errors import InputError

Records = Iterable[tuple[int, Any]]  # each with its line
_DERIVED = ("entities", "confidences", "suggested")  # what tabs itself writes beside tags
_OPENING = 20  # records
_EXAMPLE = 'like {"text": "Ada left", "label": [[0, 3, "PER"]]} or {"tokens": [...], "tags": [...]}'


def from_records(
    records: Records,
    file: str,
    options: ReadOptions,
    findings: Findings,
    tag_names: Mapping[str, Sequence[str]] | None = None,
) -> list[Sentence]:
    """`tag_names` gives the names behind a field's numbered tags."""
    objects = _objects(records, file)
    if (first := next(objects, None)) is None:
        return []
    lists = [key for key, value in first[1].items() if isinstance(value, list)]
    words = [key for key in lists if names_words(key) or key == options.word_column]
    has_words = any(not first[1][key] or not isinstance(first[1][key][0], dict) for key in words)
    if not has_words and (span_records.is_task(first[1]) or span_records.text_field(first[1], options.word_column)):
        opening = [first, *islice(objects, _OPENING)]
        if 2 * sum(_spaced_tags(record, options) is not None for _, record in opening) <= len(opening):
            return _from_text(chain(opening, objects), file, options, findings)
        sentences = _from_words(
            [_with_lists(*one, options) for one in (*opening, *objects)], file, options, findings, {}
        )
        if len(sentences) > 1 and all(len(sentence.tokens) == 1 for sentence in sentences):
            raise InputError(f"{file}:{first[0]}: each record holds one word; give each a sentence, {_EXAMPLE}")
        return sentences
    return _from_words([first, *objects], file, options, findings, tag_names or {})


def from_pair(item: Any) -> Any:
    """A record from spaCy's (text, {"entities": ...}). Anything else stays as it is."""
    if isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str) and isinstance(item[1], dict):
        return {"text": item[0], **item[1]}
    return item


def _objects(records: Records, file: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{file}:{line}: expected an object {_EXAMPLE}, got {record!r:.60}")
        yield line, record


def _from_text(records: Records, file: str, options: ReadOptions, findings: Findings) -> list[Sentence]:
    items, flat = [], []
    for line, record in records:
        item = span_records.marked(record, file, line, options, findings)
        if item is not None:
            items.append(item)
            if options.needs_tags and item.task is None:
                flat.append((line, record))
    names = next((item.task.names for item in items if item.task and item.task.names), None)
    for item in items:  # a task that nobody has labelled does not show its project's names
        item.task = item.task and item.task._replace(names=item.task.names or names)
    if flat:
        span_records.check_fields(flat, file, options.tag_column, findings)
    marks = [(item, mark) for item in items for mark in item.marks if not item.is_plain]
    if len(marks) > 1 and all(mark.type == item.text[mark.start : mark.end] for item, mark in marks):
        raise InputError(f"{marks[0][0].place}: what would be its spans' labels are their text; write them {_EXAMPLE}")
    return to_sentences(items, options, findings)


def _spaced_tags(record: dict[str, Any], options: ReadOptions) -> str | None:
    """The field that has a tag for each of the text's words, in a list or with spaces or commas between them."""
    words = len(record.get(span_records.text_field(record, options.word_column) or "", "").split())
    for key in reversed(record):
        if names_tags(key) or plain_name(key) == plain_name(options.tag_column or ""):
            tags = split_tags(record[key]) if isinstance(record[key], str) else record[key]
            if isinstance(tags, list) and tags and all(isinstance(tag, str) for tag in tags):
                marks_entities = all(is_span_tag(usual_spelling(tag)) for tag in tags)
                if marks_entities or (len(tags) == words > 1 and (words > 3 or all(map(looks_like_tag, tags)))):
                    return key
    return None


def split_tags(cell: str) -> list[str]:
    """A comma is a part of speech too, so it parts tags only where nothing else does."""
    spaced = cell.split()
    has_commas = "," in cell.strip(", ") and all(len(tag) > 1 and tag.endswith(",") for tag in spaced[:-1])
    return cell.replace(",", " ").split() if has_commas else spaced


def _with_lists(line: int, record: dict[str, Any], options: ReadOptions) -> tuple[int, dict[str, Any]]:
    text = span_records.text_field(record, options.word_column)
    tagged = [key for key in record if names_tags(key) or plain_name(key) == plain_name(options.tag_column or "")]
    words = record[text].split() if text else None
    lists = {key: split_tags(record[key]) for key in tagged if isinstance(record[key], str)}
    if len(lists) > 1:  # the others may label the whole sentence
        lists = {key: tags for key, tags in lists.items() if len(tags) == len(words or ())} or lists
    return line, record | lists | {text or "text": words}


def _from_words(
    records: word_spans.Objects,
    file: str,
    options: ReadOptions,
    findings: Findings,
    tag_names: Mapping[str, Sequence[str]],
) -> list[Sentence]:
    line, first = records[0]
    words = _choose("--word-column", options.word_column, first, f"{file}:{line}", findings)
    spans = word_spans.span_field(records, options)
    if spans and word_spans.counts_characters(records, words, spans):
        renamed = [(at, {"tokens" if key == words else key: one[key] for key in one}) for at, one in records]
        return _from_text(renamed, file, options, findings)
    tags = None
    if spans is None and (options.needs_tags or options.tag_column is not None):
        tags = _choose("--tag-column", options.tag_column, first, f"{file}:{line}", findings)
    last = word_spans.end_shift(records, words, spans, file, options) if spans and options.needs_tags else 0
    # Other lists with an entry for each word are columns that were not chosen, and no metadata.
    columns = {words, spans, tags, *_DERIVED, *(key for key in first if _is_column(records, key, words))}

    sentences = []
    for line, record in records:
        place, found = f"{file}:{line}", []
        tokens = _list(record, words, place)
        if not all(isinstance(token, str) and token for token in tokens):
            raise InputError(f"{place}: {words!r} must hold only strings, and no empty one")
        if tags is not None:
            found = [_tag(value, tag_names.get(tags), place, findings) for value in _list(record, tags, place)]
            if len(found) != len(tokens):
                raise InputError(f"{place}: {len(tokens)} words in {words!r} but {len(found)} tags in {tags!r}")
        elif spans and options.needs_tags:
            found = word_spans.tags_of(record.get(spans) or [], last, len(tokens), place, findings)
        if tokens or not options.needs_tags:
            fields = {key: record[key] for key in record if key not in columns}
            text = fields.pop("text") if isinstance(fields.get("text"), str) else None
            sentences.append(Sentence(tokens, found, line, file, text, fields=fields))
        else:
            findings.count("sentence without words, skipped", place)
    return sentences


def _choose(flag: str, asked: str | None, record: dict[str, Any], place: str, findings: Findings) -> str:
    keys, (what, names) = list(record), ("words", names_words) if flag == "--word-column" else ("tags", names_tags)
    if asked is not None:
        return keys[find_column(flag, asked, keys, len(keys), place.rpartition(":")[0])]
    candidates = [key for key in keys if isinstance(record[key], list) and names(key)]
    if not candidates:
        raise InputError(f"{place}: none of the fields {keys} is a list of {what}; name it with {flag}")
    if len(candidates) > 1:
        findings.chose(f"fields {', '.join(candidates)} hold {what}; using {candidates[-1]} ({flag})")
    return candidates[-1]


def _is_column(records: word_spans.Objects, key: str, words: str) -> bool:
    pairs = ((record.get(key), record.get(words)) for _, record in records)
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
