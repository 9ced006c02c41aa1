"""Which document a sentence belongs to."""

import re
from bisect import bisect_right
from collections.abc import Sequence

from tabs.data.corpus import Sentence

_START = re.compile(r"-DOCSTART-|# *(newdoc\b|begin document)")
ID_FIELD = re.compile(r"(document|doc|article)[ _-]?(id|idx|index|name|key|no|nr|num|number)?", re.IGNORECASE)
SENTENCE_ID = re.compile(r"sent(ence)?[ _-]?(id|idx|index|no|nr|num|number)?", re.IGNORECASE)


def number_documents(sentences: Sequence[Sentence], lines: Sequence[str]) -> None:
    """By the marks in a file of columns."""
    starts = [number for number, line in enumerate(lines, 1) if line[:1] in "-#" and _START.match(line)]
    for sentence in sentences if starts else ():
        sentence.document = bisect_right(starts, sentence.line)


def document_of(sentence: Sentence) -> tuple[object, ...]:
    """Equal for sentences with the same file, the same mark before them, and the same document id."""
    ids = (str(value) for name, value in (sentence.fields or {}).items() if ID_FIELD.fullmatch(str(name)))
    return sentence.file, sentence.document, *ids
