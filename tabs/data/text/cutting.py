"""Cuts long items into sentences and windows, and joins what a model found in those back into the items."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

from tabs.data.corpus import Sentence
from tabs.data.text.words import Offsets, located

Value = TypeVar("Value")

LONGEST_WHOLE = 128  # words; an item that came as words is most likely one sentence, unless it is longer
LONGEST_TO_LEARN = 2000  # words; a batch is padded to its longest item, and its gradients would fill the memory
_LONGEST_WHOLE_TEXT = 32  # words; a raw text often holds several sentences, so it is cut sooner
_WINDOW = 48  # words; for a longer stretch without a sentence's end, such as a table
_OVERLAP = 6  # words of context that a window to be tagged gets at either end
_SHORTEST_ROW = 3  # words
_ROW_END = re.compile(r"[\W\d]*[\d):;]")
_TITLE = re.compile(r"([A-Z]|\d+|Mrs?|Ms|Dr|Prof|St)\.")  # the splitter ends a sentence inside "Dr. Who"
# A news item's place in capitals, before its date or agency. No mark parts it from the author's name.
_DATELINE = re.compile(
    r"(?<=[^\WA-Z\d] )[A-Z][A-Z'.-]{2,30}( [A-Z'.-]{2,30}){0,2}( ?,( [A-Z0-9][\w.]{0,30}){1,3}){0,2}"
    r" (\d{4}-\d\d-\d\d|\(\w{2,30}\) [-–—])"
)
_WRAPPED_AT = range(50, 121)  # the widths at which editors and mailers break lines


class Cut:
    """Cuts items into `pieces`. With `to_tag`, the cuts do not depend on the items' tags, and windows overlap."""

    def __init__(
        self, items: Sequence[Sentence], *, to_tag: bool = False, enabled: bool = True, longest: float = math.inf
    ) -> None:
        """An item of more than `longest` words is cut even where cutting is not enabled."""
        self.pieces: list[Sentence] = []
        self._places: list[Offsets] = []  # for each item, its pieces' first and end words
        for item in items:
            longest_whole = LONGEST_WHOLE if item.offsets is None else _LONGEST_WHOLE_TEXT
            is_cut = len(item.tokens) > (longest_whole if enabled else longest)
            places = list(_places(item, to_tag)) if is_cut else [(0, len(item.tokens))]
            self._places.append(places)
            self.pieces += [item] if len(places) == 1 else [_piece(item, *place) for place in places]

    def by_item(self, values: Sequence[Value]) -> Iterator[Sequence[Value]]:
        """Takes a value for each piece, and groups the values by item."""
        done = 0
        for places in self._places:
            yield values[done : (done := done + len(places))]

    def joined(self, values: Sequence[list[Value]], tags: Sequence[list[str]]) -> list[list[Value]]:
        """Joins the pieces' values for each word into the items'. `tags` decide where overlapping windows meet."""
        items = []
        for places, own, own_tags in zip(self._places, self.by_item(values), self.by_item(tags), strict=True):
            seams = [_seam(*pair) for pair in pairwise(zip(places, own_tags, strict=True))]
            parts = zip(own, places, pairwise([0, *seams, places[-1][1]]), strict=True)
            items.append([value for part, (at, _), (first, end) in parts for value in part[first - at : end - at]])
        return items


def _places(item: Sentence, to_tag: bool) -> Iterator[tuple[int, int]]:
    def may_start(at: int) -> bool:
        return to_tag or not item.tags or not _continues(item.tags[at])

    starts = _sentence_starts(item)
    if not to_tag:  # a row may start inside an entity, which only the tags show
        starts = sorted([*starts, *_row_starts(item.tokens, starts)])
    for first, end in pairwise([0, *filter(may_start, starts), len(item.tokens)]):
        count = math.ceil((end - first) / _WINDOW)
        edges = [first]
        for wanted in (first + (end - first) * part // count for part in range(1, count)):
            near = sorted(range(wanted - _WINDOW // 4, wanted + _WINDOW // 4), key=lambda at: abs(at - wanted))
            edges += [at for at in near if may_start(at)][:1]
            edges += [wanted] * (wanted - edges[-1] > LONGEST_TO_LEARN - 2 * _WINDOW)  # one enormous entity
        overlap = _OVERLAP if to_tag else 0
        yield from ((max(first, start - overlap), min(end, stop + overlap)) for start, stop in pairwise([*edges, end]))


def _piece(item: Sentence, first: int, end: int) -> Sentence:
    tags = item.tags[first:end]
    if tags and _continues(tags[0]):  # a head that knows the scheme would refuse to score it
        tags[0] = "B" + tags[0][1:]
    joins = [at - first for at in item.joins or () if first < at < end] if item.is_text else None
    return Sentence(item.tokens[first:end], tags, item.line, item.file, joins=joins)


def _seam(left: tuple[tuple[int, int], list[str]], right: tuple[tuple[int, int], list[str]]) -> int:
    """The word nearest the middle of the overlap at which neither window is inside an entity."""
    ((left_first, end), left_tags), ((first, _), right_tags) = left, right
    middle = (first + end) // 2
    for at in sorted(range(first + 1, end), key=lambda at: abs(at - middle)):
        if not (_continues(left_tags[at - left_first]) or _continues(right_tags[at - first])):
            return at
    return middle


def _continues(tag: str) -> bool:
    return tag == "I" or tag.startswith(("I-", "M-", "E-", "L-"))


def _sentence_starts(item: Sentence) -> list[int]:
    """The words at which a later sentence starts. sentencex finds those of prose; lines and datelines are added."""
    import sentencex

    text, offsets = located(item)
    # The rules for English know the marks that end a sentence in other scripts. Rust takes no lone surrogate.
    found = sentencex.get_sentence_boundaries("en", text.encode(errors="replace").decode())
    starts = [start for start, _ in offsets]
    datelines = (dateline.start() for dateline in _DATELINE.finditer(text))
    places = [*(sentence["start_index"] for sentence in found), *_line_starts(text), *datelines]
    words = {bisect_left(starts, at) for at in places}
    return [at for at in sorted(words - {0, len(offsets)}) if not _TITLE.fullmatch(item.tokens[at - 1])]


def _row_starts(words: Sequence[str], starts: list[int]) -> Iterator[int]:
    """Finds the rows of a table inside a long sentence: each starts with a capital after a number or a bracket."""
    for start, end in pairwise([0, *starts, len(words)]):
        for at in range(start + 1, end - 1) if end - start > _WINDOW else ():
            if at - start >= _SHORTEST_ROW and words[at][:1].isupper() and _ROW_END.fullmatch(words[at - 1]):
                yield (start := at)


def _line_starts(text: str) -> Iterator[int]:
    """Leaves out lines that only wrap: the one before is nearly as long as any, or this starts in lower case."""
    lines = list(re.finditer(r"[^\r\n]+", text))
    longest = max((len(line[0]) for line in lines), default=0)
    for before, line in pairwise(lines):
        is_full = longest in _WRAPPED_AT and 4 * len(before[0]) > 3 * longest
        if not (is_full or line[0].lstrip()[:1].islower()):
            yield line.start()
