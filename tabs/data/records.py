"""Sentences from records that hold a list of words and a list of tags, as JSON and `datasets` rows do."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tabs.data import char_spans
from tabs.data.corpus import Findings, ReadOptions, Sentence
from tabs.data.table import find_column, names_tags, names_words
from tabs.errors import InputError


def from_records(
    records: Iterable[tuple[int, Any]],
    file: str,
    options: ReadOptions,
    findings: Findings,
    tag_names: Mapping[str, Sequence[str]] | None = None,
) -> list[Sentence]:
    """`records` pairs each record with its line. `tag_names` gives the names behind a field's numbered tags."""
    sentences = []
    fields: tuple[str, str | None] | None = None
    for line, record in records:
        place = f"{file}:{line}"
        if not isinstance(record, dict):
            raise InputError(f"{place}: expected an object with words and tags, got {type(record).__name__}")
        if fields is None and _holds_raw_text(record):
            sentence = char_spans.from_record(record, file, line, options.needs_tags, findings)
            sentences += [sentence] if sentence else []
            continue
        word_field, tag_field = fields = fields or _choose_fields(record, file, line, options, findings)
        tokens = _list(record, word_field, place)
        if not all(isinstance(token, str) and token for token in tokens):
            raise InputError(f"{place}: {word_field!r} must hold only strings, and no empty one")
        tags = []
        if tag_field is not None:
            names = (tag_names or {}).get(tag_field)
            tags = [_tag(value, names, place, findings) for value in _list(record, tag_field, place)]
            if len(tags) != len(tokens):
                raise InputError(
                    f"{place}: {len(tokens)} words in {word_field!r} but {len(tags)} tags in {tag_field!r}"
                )
        if tokens or not options.needs_tags:
            sentences.append(Sentence(tokens, tags, line, file))
        else:
            findings.count("sentence without words, skipped", place)
    if options.needs_tags and fields is None and sentences and all(set(s.tags) == {"O"} for s in sentences):
        raise InputError(f"{file}:1: none of its records has spans under {', '.join(char_spans.SPAN_FIELDS)}")
    return sentences


def _holds_raw_text(record: dict[str, Any]) -> bool:
    lists = (value for key, value in record.items() if isinstance(value, list) and value and names_words(key))
    return char_spans.text_of(record) is not None and all(isinstance(value[0], dict) for value in lists)


def _choose_fields(
    record: dict[str, Any], file: str, line: int, options: ReadOptions, findings: Findings
) -> tuple[str, str | None]:
    keys = list(record)
    lists = [key for key in keys if isinstance(record[key], list)]

    def choose(flag: str, asked: str | None, candidates: list[str], what: str) -> str:
        if asked is not None:
            return keys[find_column(flag, asked, keys, len(keys), file)]
        if not candidates:
            raise InputError(f"{file}:{line}: none of the fields {keys} is a list of {what}; name it with {flag}")
        if len(candidates) > 1:
            findings.chose(f"fields {', '.join(candidates)} hold {what}; using {candidates[-1]} ({flag})")
        return candidates[-1]

    words = choose("--word-column", options.word_column, [key for key in lists if names_words(key)], "words")
    if not options.needs_tags and options.tag_column is None:
        return words, None
    return words, choose("--tag-column", options.tag_column, [key for key in lists if names_tags(key)], "tags")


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
