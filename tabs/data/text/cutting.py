"""Long items to sentences and windows, and what was found in those back to the items."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

from tabs.data.corpus import Sentence
from tabs.data.text.sentence_starts import row_starts, sentence_starts
from tabs.data.text.words import Offsets

Value = TypeVar("Value")

LONGEST_WHOLE = 128  # words; an item that came as words is most likely one sentence, unless it is longer
LONGEST_TO_LEARN = 2000  # words; a batch is padded to its longest item, and its gradients would fill the memory
_LONGEST_WHOLE_TEXT = 32
_WINDOW = 48  # words; for a longer stretch without a sentence's end, such as a table
_OVERLAP = 6  # what a window that is to be tagged sees beyond either end


class Cut:
    """Items as `pieces`. Those that are to be tagged are cut without a look at their tags, and windows overlap."""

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
        """From a value for each piece, those of each item."""
        done = 0
        for places in self._places:
            yield values[done : (done := done + len(places))]

    def joined(self, values: Sequence[list[Value]], tags: Sequence[list[str]]) -> list[list[Value]]:
        """From a value for each word of each piece, one for each word of each item. `tags` decide the seams."""
        items = []
        for places, own, own_tags in zip(self._places, self.by_item(values), self.by_item(tags), strict=True):
            seams = [_seam(*pair) for pair in pairwise(zip(places, own_tags, strict=True))]
            parts = zip(own, places, pairwise([0, *seams, places[-1][1]]), strict=True)
            items.append([value for part, (at, _), (first, end) in parts for value in part[first - at : end - at]])
        return items


def _places(item: Sentence, to_tag: bool) -> Iterator[tuple[int, int]]:
    def may_start(at: int) -> bool:
        return to_tag or not item.tags or not _continues(item.tags[at])

    starts = sentence_starts(item)
    if not to_tag:  # only with the tags in sight is it safe to cut there
        starts = sorted([*starts, *row_starts(item.tokens, starts, _WINDOW)])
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
