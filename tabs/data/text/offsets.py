"""The ways in which tools count a place in a text."""

import re
from bisect import bisect_right

_ASTRAL = "[\U00010000-\U0010ffff]"
# In utf-16, as in a browser, most emoji count as two. With crlf, CRLF counts as one. An inclusive end is the last.
COUNTINGS = ("plain", "utf-16", "crlf", "utf-16+crlf", "inclusive")


def countings_that_differ(text: str) -> list[str]:
    """Those that may drift from Python's own on this text, after "plain" itself."""
    astral, crlf = not text.isascii() and re.search(_ASTRAL, text) is not None, "\r\n" in text
    return ["plain", *["utf-16"] * astral, *["crlf"] * crlf, *["utf-16+crlf"] * (astral and crlf)]


class Ruler:
    """Turns offsets into one text from a tool's counting into Python's, and back."""

    def __init__(self, text: str, name: str) -> None:
        self._ours, self._theirs, self._last = [0], [0], int(name == "inclusive")  # where the two part ways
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
