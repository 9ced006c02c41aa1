"""Splits a text into words, finds where words stand in their text, and matches two ways of splitting it."""

import functools
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, islice
from typing import Any

from tabs.data import schemes
from tabs.data.corpus import MAX_SENTENCE_WORDS, Sentence, too_many_words

Offsets = list[tuple[int, int]]

_UNSPACED = r"\u3040-\u30ff\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}"  # the last: Thai and its like
_INVISIBLE = r"\p{Default_Ignorable_Code_Point}"
_WHOLE = r"https?://\S*[\p{L}\p{N}_/]|(?:[A-Za-z]\.){2,}|\d+(?:[.,:/]\d+)+|['\u2019]s\b"
_BEFORE_A_NAME = r"(?:[\p{Lu}--I]|Mrs?|Ms|Dr|Prof|St)\.(?= \p{Lu})(?! (?:Th(?:e[yn]?|is|at)|I[tn]?|S?[Hh]e|We|But|A) )"
_ABBREVIATED = r"(?:Corp|Inc|Co|Ltd|Bros|[JS]r)\.(?= ?\S)|\p{Lu}\p{Ll}{1,4}\.(?= ?,|-)|[A-Z]{1,3}\$|--+|['\u2019]S\b"
_NUMBERED = r"(?<![^\r\n])\d{1,3}\.(?= )"  # a list's item
_LINK = r"-|['\u2019](?!s\b)"
# Every repeat before the last is bounded, or a long row of dots and letters would be read again from each.
_HOST = r"(?:[A-Za-z0-9][A-Za-z0-9-]{0,62}\.){1,6}"
_PATH = r"(?::\d{1,5})?[/?#](?:[\w\-.~%/?#=&+:@]*[\w/])?"
_MAIL = r"(?:mailto:)?[\w--UNSPACED][[\w.+'%\-]--UNSPACED]{0,63}+@(?:[[\w\-]--UNSPACED]{1,63}+\.){1,6}[A-Za-z]{2,24}"
_ADDRESS = (
    rf"{_MAIL.replace('UNSPACED', f'[{_UNSPACED}]')}|[A-Za-z]{{2,10}}://\S*[\p{{L}}\p{{N}}_/]"
    rf"|(?=[A-Za-z0-9-]{{1,63}}+\.\w)(?:(?i:www)\.{_HOST}[A-Za-z]{{2,24}}|{_HOST}(?:com|org|net|edu|gov|info|io|co\.uk)"
    rf"|{_HOST}[a-z]{{2,3}}(?=/\w))(?![A-Za-z0-9])(?:(?![?#](?!\w)){_PATH})?"
)


class Attached(str):
    """A part that follows another without a space, which some tokenizers spell differently."""

    __slots__ = ()


@functools.cache
def _word(addresses: bool) -> Any:
    import regex

    letter = rf"[[\p{{L}}\p{{N}}_\p{{M}}]--[{_UNSPACED}{_INVISIBLE}]]"
    joiner = rf"[{_INVISIBLE}--\u200b]+"  # a zero-width space parts words
    sign = rf"(?![\s\x1c-\x1f{_INVISIBLE}])\X"
    word = rf"{letter}+(?:(?:{_LINK}|{joiner}){letter}+)*"
    usual = rf"(?:[A-Z]\.){{2,}}-{word}|{_WHOLE}|{_BEFORE_A_NAME}|{_ABBREVIATED}|{_NUMBERED}|{word}|\.\.\.|{sign}"
    return regex.compile(f"(?V1){_ADDRESS}|{usual}" if addresses else f"(?V1){usual}")


def is_address(word: str) -> bool:
    """Whether it is a mail address or a URL."""
    import regex

    return regex.fullmatch(f"(?V1){_ADDRESS}", word) is not None


def word_offsets(text: str, place: str | None = None, addresses: bool = True) -> Offsets:
    """Splits as most corpora do: 's and punctuation are words, and in scripts without spaces so is each letter.

    An initial keeps its dot, and a mail address or a URL is one word. With a `place`, too many words are refused.
    """
    matches = _word(addresses).finditer(text)
    offsets = [match.span() for match in islice(matches, MAX_SENTENCE_WORDS + 1 if place else None)]
    if place and len(offsets) > MAX_SENTENCE_WORDS:
        raise too_many_words(place)
    return offsets


def from_text(text: str, line: int = 0, file: str = "") -> Sentence:
    offsets = word_offsets(text, place=f"{file}:{line}" if file else None)
    return Sentence([text[start:end] for start, end in offsets], [], line, file, text, offsets)


def aligned(tokens: list[str], text: str) -> Offsets | None:
    """Finds these words in the text. Returns None if one is missing, or anything visible stands between them."""
    offsets, end = [], 0
    for token in tokens:
        start = text.find(token, end)
        if start < 0 or (text[end:start].strip() and word_offsets(text[end:start])):
            return None
        end = start + len(token)
        offsets.append((start, end))
    return offsets


def located(sentence: Sentence) -> tuple[str, Offsets]:
    """The original text, or else the words joined by spaces, and where the words stand in it."""
    if sentence.text is not None:
        offsets = aligned(sentence.tokens, sentence.text) if sentence.offsets is None else sentence.offsets
        if offsets is not None:
            return sentence.text, offsets
    ends = accumulate(len(token) + 1 for token in sentence.tokens)
    offsets = [(end - 1 - len(token), end - 1) for token, end in zip(sentence.tokens, ends, strict=True)]
    return " ".join(sentence.tokens), offsets


def characters(words: Sequence[str]) -> str:
    return "".join(map(_visible, words))


def word_edges(words: Sequence[str]) -> list[int]:
    """Where each word starts among the `characters`, and where the last one ends."""
    return [0, *accumulate(len(_visible(word)) for word in words)]


def covering(words: Sequence[str], others: Sequence[str]) -> list[int]:
    """Given two splits of one text, finds for each of `others` the one of `words` that holds its first character."""
    if words == others:
        return list(range(len(words)))
    starts = word_edges(words)[:-1]
    return [bisect_right(starts, start) - 1 for start in word_edges(others)[:-1]]


def retagged(sentence: Sentence, words: Sequence[str], entities: bool) -> list[str]:
    """Moves the sentence's tags onto `words`, which are another split of the same text."""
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
