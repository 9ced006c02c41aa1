"""Finds the records inside an export's objects, and the sentences inside a document."""

from collections.abc import Iterable, Iterator
from typing import Any

from tabs.data.clues import ID_FIELD, SENTENCE_ID, is_list_of, names_predictions, names_tags, names_words, text_field
from tabs.data.corpus import EXAMPLE
from tabs.data.records import span_layouts
from tabs.data.records.annotation_tools import is_task
from tabs.data.records.record import DEEPEST, Record, as_rows, with_paths
from tabs.data.source import Source


def records_in(values: Iterable[tuple[int, Any]], source: Source) -> Iterator[Record]:
    """`values` has each JSON value with its line. The path to the records is taken from the first."""
    path = source.options.records
    for line, value in values:
        path, *others = (_paths(value, source) or [""]) if path is None else [path]
        if others:
            cause = f"it has records under {path} and {others[0]}; name one with --records, or all by *"
            raise source.error(line, cause)
        if path and isinstance(value, dict):
            source.findings.unread |= {key: value[key] for key in value if path.partition(".")[0] not in (key, "*")}
        if path and source.options.records is None and names_predictions(path):
            source.findings.chose(f"its records are under {path}, so a model may have labelled them")
        for item in map(_as_record, _under(value, path.split(".") if path else [], line, source)):
            if not isinstance(item, dict):
                raise source.error(line, f"expected an object {EXAMPLE}, got {item!r:.60}")
            yield from _sentences(_with_columns(item), line, source)


def _as_record(item: Any) -> Any:
    if isinstance(item, list) and len(item) == 2 and isinstance(item[0], str) and isinstance(item[1], dict):
        return {"text": item[0], **item[1]}  # spaCy's (text, {"entities": ...})
    if isinstance(item, dict) and "result" in item and isinstance(item.get("task"), dict):  # as Label Studio stores it
        return item["task"] | {"predictions" if "model_version" in item else "annotations": [item]}
    return {"tokens": item} if is_list_of(item, dict) and any(map(names_words, item[0])) else item


def _paths(value: Any, source: Source, depth: int = DEEPEST) -> list[str]:
    """Finds the paths to lists of records, in an object that is not itself a record."""
    if not (depth and value and isinstance(value, dict)) or _is_record(value, source):
        return []
    twins = [key for key, inner in value.items() if isinstance(inner, dict) and _is_record(inner, source)]
    if len(twins) == len(value) and all(any(map(str.isdecimal, key)) for key in value):
        return ["*"]  # each under its id
    paths = twins if len(twins) > 1 and set(value[twins[0]]) == set(value[twins[1]]) else []
    for key, inner in value.items():
        first = next(filter(None, inner), None) if isinstance(inner, list) else inner
        is_listed = isinstance(inner, list) and _is_record(first, source, nested=True)
        paths += [f"{key}.{path}" for path in _paths(first, source, depth - 1)] or [key] * is_listed
    return paths


def _is_record(value: Any, source: Source, nested: bool = False) -> bool:
    """A span is not a record, though it may have a text. With `nested`, fields of inner objects count too."""
    if not isinstance(value := _as_record(value), dict) or span_layouts.is_span(value, source.options.span_fields):
        return False
    value = with_paths(value) if nested else value
    words = (key for key in value if names_words(key) or key == source.options.word_column)
    has_words = any(key in ("tokens", "words") or is_list_of(value[key], str | list) for key in words)
    text = text_field({key: "" if own is None else own for key, own in value.items()}, source.options.word_column)
    is_export = is_task(value) or isinstance(value.get("fields"), dict)  # Label Studio's, or Argilla's
    return bool(has_words or text or is_export or span_layouts.span_fields([value], source.options.span_fields))


def _under(value: Any, steps: list[str], line: int, source: Source) -> list[Any]:
    values = [value]
    if isinstance(value, dict) and all(isinstance(own, dict) and "0" in own for own in value.values()):  # from pandas
        values = as_rows({key: list(own.values()) for key, own in value.items()}) or values
    for step in steps:
        for wrong in (own for own in values if not isinstance(own, dict) or step not in (*own, "*")):
            raise source.error(line, f"no {step!r} in {wrong!r:.80}; --records says where the records are")
        inner = [own[key] for own in values for key in own if step in (key, "*")]
        values = [item for own in inner for item in (own if isinstance(own, list) else [own]) if item is not None]
    return values


def _with_columns(record: dict[str, Any]) -> dict[str, Any]:
    """Turns words that are objects into a list for each field, unless they only give offsets into a text."""
    key = "tokens" if "tokens" in record else "words"
    if not is_list_of(record.get(key), dict) or "start" in record[key][0]:
        return record
    names = dict.fromkeys(
        name for word in record[key] for name in word if name in record[key][0] or names_predictions(name)
    )
    columns = {name: [word.get(name) for word in record[key]] for name in names}
    # spaCy has a dash for a word that nobody labelled.
    whole = {name: own for name, own in columns.items() if None not in own and (name != "ner" or "-" not in own)}
    whole |= {name: own for name, own in columns.items() if names_predictions(name)}  # or the gold tags would be scored
    return {name: record[name] for name in record if name != key} | {f"{key}.{name}": whole[name] for name in whole}


def _sentences(document: dict[str, Any], line: int, source: Source) -> Iterator[Record]:
    """Splits a document that has a list of words for each sentence, as in SciERC, along with its other lists."""
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    nested = (key for key, value in lists.items() if value and is_list_of(value[0], str) and is_list_of(value, list))
    if not (words := next((key for key in nested if names_words(key) or key == source.options.word_column), None)):
        yield Record(document, line)
        return
    # Spans in one list count through the document, unless they say which sentence they are in.
    firsts = [own[0] for own in lists.values() if own and not (isinstance(own[0], dict) and "sent" in " ".join(own[0]))]
    if lists.get("ner") == [] or any(span_layouts.is_span(first, source.options.span_fields) for first in firsts):
        yield Record(document | {words: [word for sentence in lists[words] for word in sentence]}, line)
        return
    # DocRED has a list for each entity, and may have as many entities as sentences.
    groups = [(at, group) for own in lists.values() for at, group in enumerate(own) if is_list_of(group, dict)]
    numbers = [(at, span[key]) for at, own in groups for span in own for key in span if SENTENCE_ID.fullmatch(key)]
    if len({number - at for at, number in numbers if type(number) is int}) > 1:
        raise source.error(line, "its spans are not grouped by the sentences that they name; give each sentence a list")
    count = len(lists[words])
    for key in (key for key in lists if names_tags(key) and len(lists[key]) != count):
        raise source.error(line, f"{words!r} has {count} sentences, so {key!r} needs a list for each")
    ids = {key: value for key, value in document.items() if key == "id" or ID_FIELD.fullmatch(key)}
    even = {key: own for key, own in lists.items() if len(own) == count}
    for at, sentence in enumerate(as_rows(even) or ()):
        yield Record(ids | sentence, line, continues=at > 0)
