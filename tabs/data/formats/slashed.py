"""A sentence a line, as word/TAG, word_TAG or word|POS|TAG."""

import re
from collections import Counter

from tabs.data.clues import MOST, share, shows_tags
from tabs.data.corpus import Sentence
from tabs.data.source import Source
from tabs.data.tables.table import Table

_SEPARATORS = "|/_\\"
_TAG = re.compile(r"[\w$+*.:-]+|\W+")
_WITH_ENTITY = re.compile(r"(.+?)_([BIESLU][-_].+)")


def matches(source: Source) -> bool:
    items, separator = _opening_items(source), _separator(source)
    if separator not in _SEPARATORS or share(separator in item[1:-1] for item in items) <= MOST:
        return False
    tags = [item.rpartition(separator)[2] for item in items]
    # An underscore also stands in the names and ids of a CSV file, whose every row is one item.
    if separator == "_" and not source.options.delimiter and (len(tags) < 2 or not all(map(_TAG.fullmatch, tags))):
        return False
    if source.options.needs_tags or source.options.delimiter:
        return True
    # In input to be tagged, a slash may instead belong to a date, an address or "and/or".
    in_sentences = len(items) > 2 * len(source.opening) and 2 * len(set(tags)) < len(tags)
    return len(items) > 1 and (shows_tags(tags) or (in_sentences and not any(map(str.isdecimal, tags))))


def read(source: Source) -> list[Sentence]:
    separator = _separator(source)
    # A word may hold the separator too, as in 1/2/CD. So items are split from the right, as often as most need.
    outside = [item for item in _opening_items(source) if item.endswith("_O")] if separator == "_" else []
    counts = Counter(item[1:].count(separator) for item in outside or _opening_items(source))
    tags = max((count for count in counts if count), key=lambda count: (counts[count], -count), default=1)
    table = Table()
    is_a_word_a_line = len(_opening_items(source)) == len(source.opening) and "\n\n" in source.text.strip()
    for number, line in enumerate(source.lines, 1):
        rows = [_split(item, separator, tags, bool(outside)) for item in line.replace("\t", " ").split(" ") if item]
        for row in rows:
            if len(row) <= tags:
                raise source.error(number, f"{separator.join(row)!r} is not like word{(separator + 'TAG') * tags}")
            table.add(row, number)
        table.is_between_sentences = not (is_a_word_a_line and rows)
    return table.tagged(source, word=0)


def _split(item: str, separator: str, tags: int, has_entities: bool) -> list[str]:
    """An entity's tag may hold underscores itself, as B-WORK_OF_ART does."""
    if has_entities and not item.endswith("_O") and (found := _WITH_ENTITY.fullmatch(item)):
        return [*found[1].rsplit(separator, tags - 1), found[2]]
    return item.rsplit(separator, tags)


def _opening_items(source: Source) -> list[str]:
    return [item for line in source.opening for item in line.split()]


def _separator(source: Source) -> str:
    items = _opening_items(source)[:2000]
    return source.options.delimiter or max(_SEPARATORS, key=lambda mark: sum(mark in item for item in items))
