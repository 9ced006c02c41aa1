"""Words to the parts that a model tags, and back. An entity can start or end at any part: l ' Espagne."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, TypeVar

from tabs.data import schemes
from tabs.data.corpus import Sentence
from tabs.data.text.cutting import Cut
from tabs.data.text.words import Attached, is_address, retagged, word_offsets
from tabs.migrations import CUT_ADDRESSES

Value = TypeVar("Value")

# How a model splits words. It is saved with the model.
WORDS = "words"  # not at all: plain tags, and models from elsewhere
PARTS = "parts"  # at hyphens, apostrophes, slashes and underscores
LETTERS = "letters"  # and at each letter of a script without capitals
SPLITTINGS = (WORDS, PARTS, LETTERS, CUT_ADDRESSES)

_LONGEST_TO_SPLIT = 100  # characters
_SHARE_FOR_LETTERS = 0.2  # of the entities. Letters are harder to learn from, so a few are not worth it


def splitting_for(sentences: Sequence[Sentence]) -> str:
    """Chooses how a model for entities splits words. Korean and Arabic often write a name and a particle as one."""
    joints = (one.tokens[at - 1][-1] + one.tokens[at][0] for one in sentences for at in one.joins or ())
    between_letters = sum(len(_parts(joint, LETTERS)) > len(_parts(joint, PARTS)) for joint in joints)
    entities = sum(tag[0] == "B" for sentence in sentences for tag in sentence.tags)
    return LETTERS if between_letters > _SHARE_FOR_LETTERS * entities else PARTS


def in_parts(item: Sentence, splitting: str) -> Sentence:
    if splitting not in (PARTS, LETTERS):
        return item
    split = [_parts(word, splitting) for word in item.tokens]
    for at in item.joins or ():
        split[at] = (Attached(split[at][0]), *split[at][1:])
    tokens, offsets = [part for parts in split for part in parts], item.offsets
    if offsets is not None and len(tokens) > len(offsets):
        words = zip(offsets, split, strict=True)
        offsets = [pair for (start, _), parts in words for pair in pairwise(accumulate(map(len, parts), initial=start))]
    tagged = zip(item.tags, split, strict=False)
    tags = [schemes.continued(tag) if at else tag for tag, parts in tagged for at in range(len(parts))]
    return replace(item, tokens=tokens, tags=tags, offsets=offsets, written_tags=None, joins=None)


class ToTag:
    """Turns items into the `pieces` that a model reads, to predict or to be scored. Gold spans play no part."""

    def __init__(
        self, items: Sequence[Sentence], splitting: str, cut: bool = True, entities: bool | None = None
    ) -> None:
        """Give `entities`, which says whether the items' tags mark entities, if the pieces need tags for a loss."""
        self._words = [_without_labels(item, splitting) for item in items]
        self._parts = [in_parts(words, splitting) for words in self._words]
        if entities is not None:
            pairs = zip(items, self._parts, strict=True)
            self._parts = [replace(parts, tags=retagged(item, parts.tokens, entities)) for item, parts in pairs]
        self._cut = Cut(self._parts, to_tag=True, enabled=cut)
        self.pieces = self._cut.pieces

    def tagged(
        self, tags: Sequence[list[str]], values: Sequence[list[Value]]
    ) -> Iterator[tuple[Sentence, list[Value]]]:
        """Takes a tag and a value for each part of each piece. Yields each item, tagged, with a value for each word."""
        joined = self._cut.joined(tags, tags), self._cut.joined(values, tags)
        for words, parts, own_tags, own_values in zip(self._words, self._parts, *joined, strict=True):
            if len(parts.tokens) == len(words.tokens):
                yield replace(words, tags=own_tags), own_values
                continue
            own_tags = _without_stray_starts(parts.tokens, own_tags) if words.is_text else own_tags
            # A text's word stays split where an entity starts or ends. Words that were given stay as they are.
            edges = {edge for span in schemes.spans(own_tags) for edge in span[1:]} if words.is_text else set()
            firsts = [at for at, part in enumerate(parts.tokens) if at in edges or not isinstance(part, Attached)]
            yield _merged(parts, firsts, _word_tags(own_tags, firsts)), [own_values[at] for at in firsts]


def _without_labels(item: Sentence, splitting: str) -> Sentence:
    """The item as it would be read if nobody had labelled it."""
    joins = set(item.joins or ())
    words = _merged(item, [at for at in range(len(item.tokens)) if at not in joins], []) if joins else item
    if splitting == CUT_ADDRESSES and words.offsets and words.text and words.offsets == word_offsets(words.text):
        offsets = word_offsets(words.text, addresses=False)
        words = replace(words, tokens=[words.text[start:end] for start, end in offsets], offsets=offsets)
    return replace(words, tags=[], written_tags=None, joins=[] if item.is_text else None)


def _merged(item: Sentence, firsts: list[int], tags: list[str]) -> Sentence:
    """Joins the item's parts into words. `firsts` lists the parts that start a word."""
    places = list(pairwise([*firsts, len(item.tokens)]))
    tokens = ["".join([*item.tokens[first:end], ""]) for first, end in places]
    offsets = item.offsets and [(item.offsets[first][0], item.offsets[end - 1][1]) for first, end in places]
    return replace(item, tokens=tokens, tags=tags, offsets=offsets)


def _without_stray_starts(parts: list[str], tags: list[str]) -> list[str]:
    """Inside a word, only a B tag starts an entity. An I tag continues whatever is before it."""
    tags = list(tags)
    for at, part in enumerate(parts):
        if isinstance(part, Attached) and tags[at][0] == "I":
            tags[at] = schemes.continued(tags[at - 1])
    return tags


def _word_tags(tags: list[str], firsts: list[int]) -> list[str]:
    """Each word gets the tag of its first part. An entity that began in a later part begins with the next word."""
    found = [tags[at] for at in firsts]
    for word, at in enumerate(firsts[1:], 1):
        if tags[at] == schemes.continued(tags[at - 1]) != schemes.continued(found[word - 1]) and tags[at] != "O":
            found[word] = "B" + tags[at][1:]
    return found


@functools.lru_cache(maxsize=2**16)
def _parts(word: str, splitting: str) -> tuple[str, ...]:
    found = _part(splitting).findall(word) if len(word) <= _LONGEST_TO_SPLIT else []
    if len(found) < 2 or is_address(word):
        return (word,)
    return (found[0], *map(Attached, found[1:]))


@functools.cache
def _part(splitting: str) -> Any:
    import regex

    links = r"\-'\u2019/_"
    if splitting == LETTERS:
        return regex.compile(rf"(?s)^['\u2019][sS]$|[{links}]+|(?=\p{{Lo}})\X|[^{links}\p{{Lo}}]+")
    return regex.compile(rf"^['\u2019][sS]$|[{links}]+|[^{links}]+")
