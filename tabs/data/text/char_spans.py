"""From a text with spans of characters, whichever tool marked them, to words with tags."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from tabs.data import schemes
from tabs.data.clues import is_list_of, mostly
from tabs.data.corpus import Findings, Sentence, Task
from tabs.data.schemes import Span
from tabs.data.source import Source
from tabs.data.text.words import Offsets, word_offsets

UNLABELLED = "record that is rejected, unlabelled or empty, skipped"
GAP = "span with a gap, whose parts became entities of their own"
HINTS = "tabs_hints"  # what tabs writes beside a tool's spans, where it needs more to read them back the same
SPANS_HINT = f"{HINTS}.spans"  # names our spans, where the metadata has some too
_ASTRAL = "[\U00010000-\U0010ffff]"
# How tools count offsets. In utf-16 most emoji count as two, in crlf CRLF counts as one; an inclusive end is the last.
COUNTINGS = ("plain", "utf-16", "crlf", "utf-16+crlf", "inclusive")


class Mark(NamedTuple):
    """A span as the file gives it."""

    type: str
    start: int
    end: int
    quoted: str | None = None
    line: int | None = None  # if it differs from the text's


@dataclass
class Marked:
    """A text with its spans, as a reader hands it to `to_sentences`."""

    text: str
    marks: list[Mark]
    line: int
    fields: dict[str, Any] = field(default_factory=dict)
    words: Offsets | None = None  # if the file gives them
    counting: str | None = None  # one of COUNTINGS, if the file says which
    is_plain: bool = False  # each mark is one word's tag, and no entity
    task: Task | None = None


def to_sentences(items: list[Marked], source: Source) -> list[Sentence]:
    words = [item.words or word_offsets(item.text, source.place(item.line)) for item in items]
    if not source.options.needs_tags:
        return [_sentence(item, own, [], [], source) for item, own in zip(items, words, strict=True)]
    _follow_the_quotes(items, source.findings)
    fits = [_fits(item, own, source.options.offsets) for item, own in zip(items, words, strict=True)]
    leads: Counter[str] = Counter()
    for fit in fits:
        leads.update({name: score - fit.get("plain", score) for name, score in fit.items()})
    sentences = []
    unchecked: list[tuple[Marked, Span]] = []
    for item, offsets, fit in zip(items, words, fits, strict=True):
        if not offsets:
            source.count(UNLABELLED, item.line)
            continue
        entities = _entities(item, _countings(item, fit, leads, source), source)
        if not (source.options.offsets or item.counting) and all(mark.quoted is None for mark in item.marks):
            unchecked += [(item, entity) for entity in entities]
        starts, offsets = {start for start, _ in offsets}, split_at_edges(offsets, entities)
        joins = [at for at, (start, _) in enumerate(offsets) if start not in starts]
        source.count("span edge inside a word, which was split there", item.line, len(joins))
        tags = tags_from(in_words(entities, offsets), len(offsets), item.line, source)
        sentences.append(_sentence(item, offsets, tags, joins, source))
    _check_ends(unchecked, source)
    return sentences


def _sentence(item: Marked, words: Offsets, tags: list[str], joins: list[int], source: Source) -> Sentence:
    tokens, line = [item.text[start:end] for start, end in words], source.line_offset + item.line
    tags = [tag[2:] or tag for tag in tags] if item.is_plain else tags
    return Sentence(tokens, tags, line, source.name, item.text, words, None, item.fields, item.task, joins)


def _follow_the_quotes(items: list[Marked], findings: Findings) -> None:
    """If the spans that quote their text have inclusive ends, the others are read that way too."""
    quotes = [(item.text, mark) for item in items for mark in item.marks if mark.quoted is not None]
    if mostly(text[start : end + 1] == quoted != text[start:end] for text, (_, start, end, quoted, _) in quotes):
        findings.chose("the spans' quotes show that an end is the last character (--offsets)")
        for item in items:
            if any(mark.quoted is None for mark in item.marks):
                item.counting = item.counting or "inclusive"


def _check_ends(spans: list[tuple[Marked, Span]], source: Source) -> None:
    """Refuses a file whose spans do not quote their text, and seem to count words or to be one character off."""
    cut = [(item, span) for item, span in spans if cuts_a_word(item.text, span) or span.start == span.end]
    if 2 * len(cut) > len(spans) > 1 and all(span.end <= item.text.count(" ") + 1 for item, span in spans):
        raise source.error(cut[0][0].line, 'its spans seem to count words; give those as a list, under "tokens"')
    off = [(item, span) for item, span in cut if _is_one_off(item.text, span)]
    if len(off) < 2 or 10 * len(off) <= 6 * len(spans):
        # In a script without spaces, correct spans often end at punctuation, and spans that are one short never do.
        off = [(item, span) for item, span in spans if stops_a_letter_short(item.text, span)]
        if len(off) <= 3 * sum(_is_break(item.text, span.end) for item, span in spans):
            return
    item, span = off[0]
    cause = f"most spans seem to start or end inside a word, as {item.text[span.start : span.end]!r:.60} does"
    advice = "if an end is the last character, pass --offsets inclusive; if they are right as they are, --offsets plain"
    raise source.error(item.line, f"{cause}. They must count characters from 0; {advice}")


def stops_a_letter_short(text: str, span: Span) -> bool:
    """Looks only at scripts without capitals, and not at Korean, where the letter left over is often a particle."""
    letter = text[span.end : span.end + 1]
    is_caseless = bool(letter) and unicodedata.category(letter) in ("Lo", "Lm", "Mn", "Mc")
    return is_caseless and not "\uac00" <= letter <= "\ud7a3" and _is_break(text, span.end + 1)


def _is_break(text: str, at: int) -> bool:
    """Whether a space, punctuation or the end comes here. A closing bracket may belong to a title, so it is none."""
    return at >= len(text) or text[at].isspace() or unicodedata.category(text[at]) in ("Po", "Pd", "Ps", "Pi")


def cuts_a_word(text: str, span: Span) -> bool:
    """Looks only at scripts with capitals: in Korean or Arabic, a name is often a part of a word."""
    sides = (text[max(0, edge - 1) : edge + 1] for edge in span[1:])
    return any(len(pair) == 2 and all(letter.lower() != letter.upper() for letter in pair) for pair in sides)


def _is_one_off(text: str, span: Span) -> bool:
    kind, start, end = span
    moved = [Span(kind, start + left, end + right) for left, right in ((0, 1), (-1, 0), (-1, -1), (1, 1))]
    return cuts_a_word(text, span) and not all(cuts_a_word(text, other) for other in moved)


def tags_from(entities: list[Span], length: int, line: int, source: Source) -> list[str]:
    """Turns spans of words into IOB2 tags. Of spans that overlap, the first is kept."""
    kept, taken = [], bytearray(length)
    for kind, first, end in entities:
        if first >= end or taken.find(1, first, end) >= 0:
            source.count("span that holds no word or overlaps a longer one, left out", line)
        else:
            kept.append(Span(kind, first, end))
            taken[first:end] = b"\1" * (end - first)
    return schemes.spell(kept, length)


def _fits(item: Marked, words: Offsets, asked: str | None) -> dict[str, int]:
    """For each possible counting, how many of the spans it puts on their own text, or else on whole words."""
    if settled := asked or item.counting:
        return {settled: 0}
    names = countings_that_differ(item.text) if item.marks else ["plain"]
    if len(names) == 1:
        return {"plain": 0}
    starts, ends = {start for start, _ in words}, {end for _, end in words}
    fits = dict.fromkeys(names, 0)
    for name in names:
        ruler = Ruler(item.text, name)
        for mark in item.marks:
            start, end = ruler.read(mark.start, mark.end)
            # Half a point for an edge that only took a space along, as a mouse often does.
            edges = sum(
                2 * (edge in own)
                or (edge + inward in own and item.text[slice(*sorted((edge, edge + inward)))].isspace())
                for edge, own, inward in ((start, starts, 1), (end, ends, -1))
            )
            fits[name] += edges if mark.quoted is None else 4 * _is_quoted(mark, item.text[start:end])
            fits[name] -= 4 * (end > len(item.text))
    return fits


def _countings(item: Marked, fit: dict[str, int], leads: Counter[str], source: Source) -> list[str]:
    """Sorts the countings by their fit. `leads` has how much better each fits the whole file, and breaks a tie."""
    ranked = sorted(fit, key=lambda name: (-fit[name], -leads[name]))
    if len(ranked) > 1 and len({(fit[name], leads[name]) for name in ranked[:2]}) == 1:
        first, second = (Ruler(item.text, name) for name in ranked[:2])
        differ = any(first.read(start, end) != second.read(start, end) for _, start, end, *_ in item.marks)
        if differ and any(mark.quoted is None for mark in item.marks):
            cause = f"its spans fit offsets counted as {ranked[0]} and as {ranked[1]} equally well"
            raise source.error(item.line, f"{cause}; say which with --offsets")
    if len(ranked) > 1 and ranked[0] != "plain":
        source.count(f"text whose offsets are counted as {ranked[0]} (--offsets)", item.line)
    return ranked


def _entities(item: Marked, countings: list[str], source: Source) -> list[Span]:
    """The spans in Python's offsets, longest first. One that quotes its text may use another counting."""
    rulers, entities = [Ruler(item.text, name) for name in [*countings, "inclusive"]], []
    for mark in item.marks:
        line, readings = mark.line or item.line, (ruler.read(mark.start, mark.end) for ruler in rulers)
        found = next((at for at in readings if mark.quoted is None or _is_quoted(mark, item.text[slice(*at)])), None)
        if found is None:
            cause = f"the span {mark.quoted!r:.60} is not at the offsets given for it, which hold"
            raise source.error(line, f"{cause} {item.text[mark.start : mark.end]!r:.60}; was the text edited since?")
        if not 0 <= found[0] <= found[1] <= len(item.text):
            cause = f"the span from {mark.start} to {mark.end} is outside its text of {len(item.text)} characters"
            raise source.error(line, f"{cause}; fix or remove that span")
        entities.append(Span(mark.type, *found))
    return sorted(entities, key=lambda entity: entity.start - entity.end)


def _is_quoted(mark: Mark, found: str) -> bool:
    quoted = mark.quoted or ""
    return found == quoted or found.split() in (quoted.split(), quoted.replace("\\n", "\n").split())


def split_at_edges(words: Offsets, entities: list[Span]) -> Offsets:
    edges = sorted({edge for entity in entities for edge in entity[1:]})
    split: Offsets = []
    for start, end in words:
        split += pairwise([start, *edges[bisect_right(edges, start) : bisect_left(edges, end)], end])
    return split


def in_words(entities: list[Span], words: Offsets) -> list[Span]:
    starts, ends = [start for start, _ in words], [end for _, end in words]
    return [Span(kind, bisect_right(ends, start), bisect_left(starts, end)) for kind, start, end in entities]


def apply_hints(item: Marked, source: Source) -> None:
    """The hints are `words` (their offsets), `offsets` (a counting), `types` (true names) and `plain` (no entities)."""
    if isinstance(meta := item.fields.get("meta"), dict) and HINTS in meta:  # where Label Studio keeps them
        item.fields |= {"meta": {key: meta[key] for key in meta if key != HINTS}, HINTS: meta[HINTS]}
        item.fields = {key: value for key, value in item.fields.items() if (key, value) != ("meta", {})}
    if (hints := item.fields.pop(HINTS, None)) is None:
        return
    types = hints.get("types", {}) if isinstance(hints, dict) else None
    if not isinstance(types, dict) or not all(isinstance(name, str) for name in types.values()):
        raise source.error(item.line, f"{HINTS} is not as tabs wrote it; remove it")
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


def countings_that_differ(text: str) -> list[str]:
    """Lists "plain", which is Python's counting, and then those that differ from it on this text."""
    astral, crlf = not text.isascii() and re.search(_ASTRAL, text) is not None, "\r\n" in text
    return ["plain", *["utf-16"] * astral, *["crlf"] * crlf, *["utf-16+crlf"] * (astral and crlf)]


class Ruler:
    """Turns offsets into one text from a tool's counting into Python's, and back."""

    def __init__(self, text: str, name: str) -> None:
        self._ours, self._theirs, self._last = [0], [0], int(name == "inclusive")  # where the counts drift apart
        patterns = [_ASTRAL] * ("utf-16" in name) + ["\r\n"] * ("crlf" in name)
        for match in re.finditer("|".join(patterns), text) if patterns else ():
            drift = self._theirs[-1] - self._ours[-1] + (-1 if match[0] == "\r\n" else 1)
            self._ours.append(match.end())
            self._theirs.append(match.end() + drift)

    def read(self, start: int, end: int) -> tuple[int, int]:
        return _moved(start, self._theirs, self._ours), _moved(end + self._last, self._theirs, self._ours)

    def write(self, start: int, end: int) -> tuple[int, int]:
        return _moved(start, self._ours, self._theirs), _moved(end, self._ours, self._theirs) - self._last


def _moved(offset: int, source: list[int], target: list[int]) -> int:
    at = max(0, bisect_right(source, offset) - 1)
    return offset - source[at] + target[at]
