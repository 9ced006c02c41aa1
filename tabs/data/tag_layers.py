"""Which of several layers of tags is the one to learn, be they a table's columns or a record's lists."""

import re
from collections import Counter
from enum import IntEnum
from typing import NamedTuple

from tabs.data.schemes import BLANKS, is_span_tag, usual_spelling

_CHUNKS = frozenset({"NP", "VP", "PP", "ADJP", "ADVP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP"})


class Kind(IntEnum):
    """What a layer holds. The higher is chosen."""

    SIGNS = 0  # such as + and -
    PARTS_OF_SPEECH = 1  # only a name says so
    OTHER = 2
    CHUNKS = 3
    ENTITIES = 4


class Rank(NamedTuple):
    kind: Kind
    is_named: bool
    has_prefixes: bool


_NAMES = {
    Kind.ENTITIES: re.compile(r"(ner|ne|(named_)?entit(y|ies))(_?(tag|label)s?)?"),
    Kind.CHUNKS: re.compile(r"chunk.*"),
    Kind.PARTS_OF_SPEECH: re.compile(r"[ux]?pos.*"),
}


def rank(counts: Counter[str], name: str = "") -> Rank:
    """`name` is the layer's plain name, if that is one for tags. It speaks where the values do not, as numbers do."""
    tags: Counter[str] = Counter()
    for value, count in counts.items():
        if value and value not in BLANKS:
            tags[usual_spelling(value)] += count
    prefixed = [tag for tag in tags if len(tag) > 2 and is_span_tag(tag)]
    # Most and not all, so that a slip in the entities is reported and does not hand the choice to another layer.
    marked = tags["O"] + sum(map(tags.__getitem__, prefixed))
    are_most = 2 * marked > tags.total() or 2 * len(prefixed) >= len(tags)
    if prefixed and are_most and ("O" in tags or any(tag[0] == "B" for tag in prefixed)):
        are_chunks = 2 * sum(tag[2:] in _CHUNKS for tag in prefixed) > len(prefixed)
        return Rank(Kind.CHUNKS if are_chunks else Kind.ENTITIES, bool(name), True)
    if len(tags) > 1 and (4 * tags["O"] > tags.total() or set(tags) == {"B", "I", "O"}):
        return Rank(Kind.ENTITIES, bool(name), False)
    if not any(letter.isalnum() for value in counts for letter in value):
        return Rank(Kind.SIGNS, bool(name), False)
    return Rank(next((kind for kind, names in _NAMES.items() if names.fullmatch(name)), Kind.OTHER), bool(name), False)
