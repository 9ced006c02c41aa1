"""Sentences from records, as JSON, `datasets` rows and spreadsheets with a sentence a row hold them."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from tabs.data.clues import holds_tags, holds_words, is_list_of, names_tags, names_words, plain_name
from tabs.data.corpus import EXAMPLE, Findings, Sentence
from tabs.data.records import annotation_tools, record_fields, span_layouts, word_spans
from tabs.data.records.nested_records import records_in
from tabs.data.records.record import Record, fields_of
from tabs.data.records.record_fields import TagNames, as_list, cell, is_column
from tabs.data.source import Source
from tabs.data.tables import sheet
from tabs.data.text.char_spans import Marked, apply_hints, checked_words, to_sentences
from tabs.data.text.words import aligned
from tabs.errors import InputError

_ADDRESS = re.compile(r"/data/.+|\w+://\S+|[^\s/]*+/\S+\.\w{1,5}")


def from_records(values: Iterable[tuple[int, Any]], source: Source, tag_names: TagNames) -> list[Sentence]:
    """`values` has each JSON value or row with its line."""
    if not (records := list(records_in(values, source))):
        return []
    own, needs_tags = fields_of(record.own for record in records), source.options.needs_tags
    if not any(isinstance(value, list) for value in own.values()) and _is_a_word_a_record(records, list(own), source):
        rows = [(record.line, [cell(record.get(key), tag_names.get(key)) for key in own]) for record in records]
        return sheet.from_body(list(own), rows, source)
    if annotation_tools.is_task(own) and not (needs_tags and own.keys().isdisjoint(annotation_tools.TASK_WORK)):
        records = annotation_tools.from_tasks(records, source)
        words, text, key, has_spans = "", annotation_tools.TASK_TEXT, annotation_tools.TASK_SPANS, True
    else:
        annotation_tools.settle_responses(records, source)
        words, text = record_fields.words_and_text(records, source)
        key, has_spans = record_fields.labels(records, words or text, source, tag_names)
    every = records
    records = list(annotation_tools.labelled(records, key, source, has_spans)) if needs_tags else records
    if has_spans and needs_tags and span_layouts.read_marks(records, key, [text, words], source):
        source = source.with_options(offsets="inclusive")
    elif has_spans and words and text and not needs_tags:
        with suppress(InputError):  # here the spans only show whether the text or the words are to be tagged
            span_layouts.read_marks(records, key, [], Source("", b"", source.options, Findings()))
    is_text = has_spans and (not words or (text and word_spans.count_characters(records, words, text)))
    if has_spans and needs_tags:
        word_spans.count_from_sentences(every, text if is_text else words, source)
    if is_text:
        return _from_texts(records, text, words or "tokens", key, source)
    if needs_tags and has_spans:
        return _from_words(records, words, key, word_spans.as_tags(records, words, source), source)
    tags = [_tags(record, key, tag_names.get(key), source) if needs_tags else [] for record in records]
    return _from_words(records, words or text, key if needs_tags or has_spans else "", tags, source)


def _is_a_word_a_record(records: list[Record], names: list[str], source: Source) -> bool:
    """Whether records of single words share a sentence's id, or have empty ones between them."""
    rows, options = (
        [[cell(record.get(name)) for name in names] for record in records[: sheet.SAMPLE_ROWS]],
        source.options,
    )
    if (key := sheet.sentence_key(names, rows, len(names), source)) is None:
        are_grouped = len(names) > 1 and not all(map(any, rows))
    else:
        are_grouped = any(after[key] in ("", before[key]) for before, after in pairwise(rows))
    columns = [list(filter(None, column)) for column in zip(*rows, strict=True)]
    words = [at for at, name in enumerate(names) if at != key and (names_words(name) or name == options.word_column)]
    if not (are_grouped and words):
        return False
    words = [at for at in words if options.needs_tags or plain_name(names[at]).startswith(("word", "token", "form"))]
    are_words = any(2 * sum(map(holds_words, columns[at])) < len(columns[at]) for at in words)
    return are_words or any(map(holds_tags, columns))


def _from_texts(records: list[Record], text: str, words: str, spans: str, source: Source) -> list[Sentence]:
    items = []
    for record in records:
        if text not in record or not isinstance(record[text], str | None):
            raise source.error(record.line, f"no text under {text!r}, where other records have it")
        fields = record.own if record.task else record.without(text, spans, words)
        item = Marked(record[text] or "", record.marks, record.line, fields, task=record.task)
        if is_list_of(tokens := record.get(words), dict):  # Prodigy's own
            places = [[token.get("start"), token.get("end")] for token in record[words]]
            item.words = [at for at in checked_words(places, item, source) if item.text[slice(*at)].strip()]
        elif is_list_of(tokens, str) and all(record[words]):
            item.words = aligned(record[words], item.text)
        apply_hints(item, source)
        items.append(item)
    # Label Studio exports the place of an uploaded file, and not the text in it.
    found = [item for item in items if _ADDRESS.fullmatch(item.text)]
    if 2 * len(found) > len(items) and source.options.word_column is None:
        raise source.error(found[0].line, f"the text {found[0].text!r:.60} is a path or a URL; put its content there")
    quotes = [kind == one.text[start:end] for one in items if not one.is_plain for kind, start, end, *_ in one.marks]
    if source.options.needs_tags and len(quotes) > 1 and all(quotes):
        raise source.error(items[0].line, "the spans' labels only repeat their text; see --span-fields")
    return to_sentences(items, source)


def _from_words(records: list[Record], words: str, key: str, tags: list[list[str]], source: Source) -> list[Sentence]:
    # Other fields with an entry for each word are layers of tags that were not chosen, so they are not metadata.
    lists = {name for name, value in fields_of(records).items() if isinstance(value, list)}
    lists = lists.union(filter(names_tags, source.findings.layers)) - {words, key}
    others = [name for name in lists if is_column(records, name, words)]
    sentences = []
    for record, own_tags in zip(records, tags, strict=True):
        tokens, fields = record.words(words), record.without(words, key, *record_fields.DERIVED, *others)
        if not (isinstance(record.get(words), list | str) and (not tokens or is_list_of(tokens, str)) and all(tokens)):
            raise source.error(record.line, f"{words!r} must be a list that holds only strings, and no empty one")
        if source.options.needs_tags and len(own_tags) != len(tokens):
            raise source.error(record.line, f"{len(tokens)} words in {words!r} but {len(own_tags)} tags in {key!r}")
        if tokens or not source.options.needs_tags:
            text = fields.pop("text") if isinstance(fields.get("text"), str) else None
            sentences.append(source.sentence(tokens, own_tags, record.line, text=text, fields=fields))
        else:
            source.count("sentence without words, skipped", record.line)
    if len(sentences) > 1 and isinstance(records[0][words], str) and all(len(one.tokens) == 1 for one in sentences):
        cause = "each record holds one word; name the field that tells their sentences apart with --sentence-column"
        raise source.error(records[0].line, f"{cause}, or give each a sentence, {EXAMPLE}")
    return sentences


def _tags(record: Record, key: str, names: Sequence[str] | None, source: Source) -> list[str]:
    if not isinstance(values := as_list(record[key]), list):
        raise source.error(record.line, f"no list under {key!r}")
    if is_list_of(values, str) and all(tags := list(map(str.strip, values))):  # the usual case, without a loop
        return tags
    for value in values:
        if not (value.strip() if isinstance(value, str) else type(value) is int and value >= 0):
            raise source.error(record.line, f"{value!r:.60} is not a tag")
        if isinstance(value, int) and names is None:
            source.findings.chose("the tags are numbers without names, so they are scored as plain tags")
        elif isinstance(value, int) and names is not None and value >= len(names):
            raise source.error(record.line, f"tag number {value}, but only {len(names)} tags have names")
    return [value.strip() if isinstance(value, str) else cell(value, names) for value in values]
