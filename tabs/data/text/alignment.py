"""Two ways to split one text into words, matched by their visible characters."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from tabs.data import schemes
from tabs.data.corpus import Sentence


def characters(words: Sequence[str]) -> str:
    return "".join(map(_visible, words))


def edges(words: Sequence[str]) -> list[int]:
    """Where each word starts among the `characters`, and where the last one ends."""
    return [0, *accumulate(len(_visible(word)) for word in words)]


def covering(words: Sequence[str], others: Sequence[str]) -> list[int]:
    """For each of the others, the word that holds its first character."""
    if words == others:
        return list(range(len(words)))
    starts = edges(words)[:-1]
    return [bisect_right(starts, start) - 1 for start in edges(others)[:-1]]


def retagged(sentence: Sentence, words: Sequence[str], entities: bool) -> list[str]:
    """The sentence's tags, on these words."""
    if sentence.tokens == words:
        return list(sentence.tags)
    places = covering(sentence.tokens, words)
    tags = [sentence.tags[at] for at in places]
    if not entities:
        return tags
    inside = [schemes.continued(tag) if a == b else tag for tag, a, b in zip(tags, [-1, *places], places, strict=False)]
    return schemes.spell(schemes.spans(inside), len(words))  # an entity may have lost its start


def _visible(word: str) -> str:
    return (word if word.isprintable() else "".join(filter(str.isprintable, word))).replace(" ", "")
