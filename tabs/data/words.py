"""Raw text to words, keeping where each one stands."""

import functools
import re
import unicodedata

Offsets = list[tuple[int, int]]


@functools.cache
def _word() -> re.Pattern[str]:
    # \w leaves out combining marks, which would tear Hindi or decomposed accents apart.
    marks = "".join(chr(code) for code in range(0x300, 0x10000) if unicodedata.category(chr(code))[0] == "M")
    letter = rf"(?:(?![\u3040-\u30ff\u3400-\u9fff])[\w{marks}])"  # Chinese and Japanese go by the character
    return re.compile(
        r"https?://\S*[\w/]|(?:[A-Za-z]\.){2,}|\d+(?:[.,:/]\d+)+|['\u2019]s\b"
        rf"|{letter}+(?:(?:-|['\u2019](?!s\b)){letter}+)*|\.\.\.|\S[{marks}]*"
    )


def word_offsets(text: str) -> Offsets:
    """Punctuation and 's are words of their own, as in most tagged corpora."""
    return [match.span() for match in _word().finditer(text)]
