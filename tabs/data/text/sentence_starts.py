"""Where a text's sentences start. sentencex finds those of prose; lines, datelines and tables' rows are added here."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise

from tabs.data.corpus import Sentence
from tabs.data.text.words import located

_SHORTEST_ROW = 3  # words
_ROW_END = re.compile(r"[\W\d]*[\d):;]")
_TITLE = re.compile(r"([A-Z]|\d+|Mrs?|Ms|Dr|Prof|St)\.")  # the splitter ends a sentence inside "Dr. Who"
# A news item's place in capitals, before its date or agency. No mark parts it from the author's name.
_DATELINE = re.compile(
    r"(?<=[^\WA-Z\d] )[A-Z][A-Z'.-]{2,30}( [A-Z'.-]{2,30}){0,2}( ?,( [A-Z0-9][\w.]{0,30}){1,3}){0,2}"
    r" (\d{4}-\d\d-\d\d|\(\w{2,30}\) [-–—])"
)
_WRAPPED_AT = range(50, 121)  # the widths at which editors and mailers break lines


def sentence_starts(item: Sentence) -> list[int]:
    """The words, but for the first, at which a sentence or a line starts."""
    import sentencex

    text, offsets = located(item)
    # The rules for English know the marks that end a sentence in other scripts. Rust takes no lone surrogate.
    found = sentencex.get_sentence_boundaries("en", text.encode(errors="replace").decode())
    starts = [start for start, _ in offsets]
    datelines = (dateline.start() for dateline in _DATELINE.finditer(text))
    places = [*(sentence["start_index"] for sentence in found), *_line_starts(text), *datelines]
    words = {bisect_left(starts, at) for at in places}
    return [at for at in sorted(words - {0, len(offsets)}) if not _TITLE.fullmatch(item.tokens[at - 1])]


def row_starts(words: Sequence[str], starts: list[int], longest: int) -> Iterator[int]:
    """In a sentence of more than `longest` words, each capital after a number or a bracket: a table's rows."""
    for start, end in pairwise([0, *starts, len(words)]):
        for at in range(start + 1, end - 1) if end - start > longest else ():
            if at - start >= _SHORTEST_ROW and words[at][:1].isupper() and _ROW_END.fullmatch(words[at - 1]):
                yield (start := at)


def _line_starts(text: str) -> Iterator[int]:
    """Except where a line only wraps: it is about as long as the longest, or the next starts in lower case."""
    lines = list(re.finditer(r"[^\r\n]+", text))
    longest = max((len(line[0]) for line in lines), default=0)
    for before, line in pairwise(lines):
        is_full = longest in _WRAPPED_AT and 4 * len(before[0]) > 3 * longest
        if not (is_full or line[0].lstrip()[:1].islower()):
            yield line.start()
