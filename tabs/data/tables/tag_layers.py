"""Which of several layers of tags is the one to learn, be they a table's columns or a record's lists."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeVar

from tabs.data.schemes import BLANKS, is_entity_tag, is_span_tag, spans, usual_spelling
from tabs.data.tables.names import last_name, names_gold, names_tags

Key = TypeVar("Key")
_TAG_LIKE = re.compile(r"[^\w\s]{1,3}|-?[A-Z][A-Z0-9$_+|.:/-]*")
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
    is_gold: bool
    is_named: bool
    has_prefixes: bool


_NAMES = {
    Kind.ENTITIES: re.compile(r"(ner|ne|(named_)?entit(y|ies))(_?(tag|label)s?)?"),
    Kind.CHUNKS: re.compile(r"chunk.*"),
    Kind.PARTS_OF_SPEECH: re.compile(r"[ux]?pos.*"),
}


def looks_like_tag(value: str) -> bool:
    return _TAG_LIKE.fullmatch(value) is not None


def fullest(layers: Mapping[Key, Sequence[str]]) -> Key:
    """The last of layers of one rank, unless it only adds a few entities to another, as nested layers do."""
    *others, best = layers
    for other in reversed(others):
        best = other if _is_minor(layers[best], layers[other]) else best
    return best


def rank(name: str, counts: Counter[str]) -> Rank:
    """A name for tags speaks where the values do not, as numbers do."""
    named = names_gold(name), names_tags(name)
    tags = Counter(usual_spelling(value) for value in counts.elements() if value and value not in BLANKS)
    prefixed = [tag for tag in tags if len(tag) > 2 and is_span_tag(tag)]
    # Most and not all, so that a slip in the entities is reported and does not hand the choice to another layer.
    marked = tags["O"] + sum(map(tags.__getitem__, prefixed))
    are_most = 2 * marked > tags.total() or 2 * len(prefixed) >= len(tags)
    if prefixed and are_most and ("O" in tags or any(tag[0] == "B" for tag in prefixed)):
        are_chunks = 2 * sum(tag[2:] in _CHUNKS for tag in prefixed) > len(prefixed)
        return Rank(Kind.CHUNKS if are_chunks else Kind.ENTITIES, *named, True)
    if len(tags) > 1 and (4 * tags["O"] > tags.total() or set(tags) == {"B", "I", "O"}):
        return Rank(Kind.ENTITIES, *named, False)
    if not any(letter.isalnum() for value in counts for letter in value):
        return Rank(Kind.SIGNS, *named, False)
    kinds = (kind for kind, names in _NAMES.items() if names_tags(name) and names.fullmatch(last_name(name)))
    return Rank(next(kinds, Kind.OTHER), *named, False)


def _is_minor(tags: Sequence[str], others: Sequence[str]) -> bool:
    """Counts the entities that do not lie inside the other layer's. Layers of other types may be another task."""
    if rank("", Counter(others)).kind < Kind.CHUNKS:
        return False
    spelt = {tag: usual_spelling(tag) if is_entity_tag(tag) else f"I-{tag}" for tag in {*tags, *others} - {"", *BLANKS}}
    ours, theirs = ([spelt.get(tag, "O") for tag in own] for own in (tags, others))
    our_spans, their_spans = set(spans(ours)), set(spans(theirs))
    outer = sum("O" in theirs[span.start : span.end] or span in their_spans for span in our_spans)
    their_outer = sum("O" in ours[start:end] for _, start, end in their_spans)
    if {span.type[:3] for span in our_spans} & {span.type[:3] for span in their_spans}:
        return outer < their_outer
    return 10 * len(our_spans) < their_outer and 2 * theirs.count("O") > len(theirs)
