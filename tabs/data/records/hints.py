"""What tabs writes beside a tool's spans so that it reads them back the same. Most items need none of it."""

from itertools import pairwise
from typing import Any

from tabs.data.files.source import Source
from tabs.data.records.char_spans import Marked
from tabs.data.records.record import is_list_of
from tabs.data.text.offsets import COUNTINGS
from tabs.data.text.words import Offsets

FIELD = "tabs_hints"
SPAN_FIELD = f"{FIELD}.spans"  # names our spans, where the metadata has some too


def apply(item: Marked, source: Source) -> None:
    """`words` has their offsets, `offsets` the counting, `types` the true names, and `plain` says what spans mean."""
    if isinstance(meta := item.fields.get("meta"), dict) and FIELD in meta:  # where Label Studio keeps them
        item.fields |= {"meta": {key: meta[key] for key in meta if key != FIELD}, FIELD: meta[FIELD]}
        item.fields = {key: value for key, value in item.fields.items() if (key, value) != ("meta", {})}
    if (hints := item.fields.pop(FIELD, None)) is None:
        return
    types = hints.get("types", {}) if isinstance(hints, dict) else None
    if not isinstance(types, dict) or not all(isinstance(name, str) for name in types.values()):
        raise source.error(item.line, f"{FIELD} is not as tabs wrote it; remove it")
    item.marks = [mark._replace(type=types.get(mark.type, mark.type)) for mark in item.marks]
    item.is_plain = hints.get("plain") is True
    item.counting = hints["offsets"] if hints.get("offsets") in COUNTINGS else item.counting
    if "words" in hints:
        item.words = checked_words(hints["words"], item, source)


def checked_words(pairs: Any, item: Marked, source: Source) -> Offsets:
    sound = isinstance(pairs, list) and all(is_list_of(pair, int) and len(pair) == 2 for pair in pairs)
    if not sound or any(b < a for a, b in pairwise([0, *(edge for pair in pairs for edge in pair), len(item.text)])):
        raise source.error(item.line, "each word needs a start and an end, in order and inside the text")
    return [(start, end) for start, end in pairs if start < end]
