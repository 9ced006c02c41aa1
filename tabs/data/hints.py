"""What tabs writes beside a tool's spans so that it reads them back the same. Most items need none of it."""

from itertools import pairwise
from typing import Any

from tabs.data.char_spans import Marked
from tabs.data.offsets import COUNTINGS
from tabs.data.words import Offsets
from tabs.errors import InputError

FIELD = "tabs_hints"


def apply(hints: Any, item: Marked) -> None:
    """`words` has their offsets, `offsets` the counting, `types` the true names, and `plain` says what spans mean."""
    if hints is None:
        return
    types = hints.get("types", {}) if isinstance(hints, dict) else None
    if not isinstance(types, dict) or not all(isinstance(name, str) for name in types.values()):
        raise InputError(f"{item.place}: {FIELD} is not as tabs wrote it; remove it")
    item.marks = [mark._replace(type=types.get(mark.type, mark.type)) for mark in item.marks]
    item.is_plain = hints.get("plain") is True
    item.counting = hints["offsets"] if hints.get("offsets") in list(COUNTINGS) else item.counting
    if "words" in hints:
        item.words = checked_words(hints["words"], item)


def span_field(record: dict[str, Any]) -> str | None:
    """Ours, where the metadata has spans too."""
    name = record[FIELD].get("spans") if isinstance(record.get(FIELD), dict) else None
    return name if isinstance(name, str) else None


def checked_words(pairs: Any, item: Marked) -> Offsets:
    sound = isinstance(pairs, list) and all(
        isinstance(pair, list | tuple) and [type(edge) for edge in pair] == [int, int] for pair in pairs
    )
    if not sound or any(b < a for a, b in pairwise([0, *(edge for pair in pairs for edge in pair), len(item.text)])):
        raise InputError(f"{item.place}: each word needs a start and an end, in order and inside the text")
    return [(start, end) for start, end in pairs if start < end]
