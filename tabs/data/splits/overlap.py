"""Tells whether two items hold the same text, by hashes that a run's folder can keep in place of the text."""

import hashlib
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tabs import migrations
from tabs.data.corpus import Sentence
from tabs.data.text.cutting import Cut

_LONGEST_UNMARKED = 32  # words; a longer item may be several sentences, even without a mark between them
_SENTENCE_ENDS = frozenset(".!?…。।؟\uff01\uff1f")
_SHORTEST_PART = 3  # words; two texts do not share a sentence because both have a "1 ." or a closing quote


def text_key(words: Sequence[str]) -> int:
    """A hash that is the same for any case, spacing or way of splitting words."""
    return _hash("".join(unicodedata.normalize("NFKC", "".join(words)).casefold().split()))


def tagged_key(words: Sequence[str], tags: Sequence[str]) -> int:
    return _hash("\0".join([*words, *tags]))


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:8], "little", signed=True)


class Text(NamedTuple):
    """An item with its key. One that holds several sentences has those as its `parts`."""

    item: Sentence
    key: int
    parts: Sequence["Text"] = ()

    @classmethod
    def of(cls, item: Sentence) -> "Text":
        words = item.tokens
        has_break = not _SENTENCE_ENDS.isdisjoint(words[:-1]) or "\n" in (item.text or "")
        pieces = Cut([item], enabled=False, longest=0).pieces if has_break or len(words) > _LONGEST_UNMARKED else []
        parts = [cls(piece, text_key(piece.tokens)) for piece in pieces] if len(pieces) > 1 else []
        return cls(item, text_key(words), parts)

    @property
    def long_parts(self) -> list["Text"]:
        return [part for part in self.parts if len(part.item.tokens) >= _SHORTEST_PART]

    def share_in(self, keys: Collection[int]) -> float:
        """The share of this text's words that stand in sentences with one of these keys."""
        if self.key in keys:
            return 1.0
        return sum(len(part.item.tokens) for part in self.long_parts if part.key in keys) / len(self.item.tokens)


def keys_of(texts: Iterable[Text]) -> frozenset[int]:
    return frozenset(one.key for text in texts for one in (text, *text.long_parts))


def without(texts: Sequence[Text], keys: Collection[int], cut: bool) -> tuple[list[Text], int]:
    """Removes the sentences with these keys, also from documents. Returns the rest, and how many were removed."""
    left, gone = [], 0
    for text in texts:
        shared = {part.key for part in text.long_parts if part.key in keys}
        rest = [part for part in text.parts if part.key not in shared]
        if text.key in keys or (shared and len(shared) == len({part.key for part in text.long_parts})):
            gone += max(1, len(text.long_parts))
        elif shared:
            gone += len(text.parts) - len(rest)
            left += _as_items(text.item, rest, cut)
        else:
            left.append(text)
    return left, gone


def _as_items(whole: Sentence, parts: list[Text], cut: bool) -> list[Text]:
    def joined(some: list[Text]) -> Sentence:
        item = Sentence([], [], whole.line, whole.file, fields=whole.fields, document=whole.document)
        joins: list[int] = []
        for part in some:
            joins += [len(item.tokens) + at for at in part.item.joins or ()]
            item.tokens.extend(part.item.tokens)
            item.tags.extend(part.item.tags)
        return replace(item, joins=joins if whole.is_text else None)

    if cut:
        return [part._replace(item=joined([part])) for part in parts]
    rest = joined(parts)
    return [Text(rest, text_key(rest.tokens), parts)]


@dataclass(frozen=True)
class History:
    """The keys of what a model, and every run that it went on from, trained on and held out."""

    trained: frozenset[int] = frozenset()
    held_out: frozenset[int] = frozenset()
    trained_with_tags: frozenset[int] = frozenset()  # by `tagged_key`, from a model that kept no history
    is_complete: bool = True  # false if one of those runs began with a tagger whose texts are unknown

    def recognising(self, texts: Iterable[Text]) -> "History":
        """Adds to `trained` those of these texts that the history knew only by their `tagged_key`."""
        if not self.trained_with_tags:
            return self
        every = (one for text in texts for one in (text, *text.long_parts))
        taggings = ((one, tags) for one in every for tags in migrations.earlier_taggings(one.item.tags))
        found = [one for one, tags in taggings if tagged_key(one.item.tokens, tags) in self.trained_with_tags]
        return replace(self, trained=self.trained | keys_of(found))
