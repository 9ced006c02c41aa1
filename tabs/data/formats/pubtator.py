"""PubTator: ID|t|title, ID|a|abstract, and a line for each mention. Offsets count in title, a space and abstract."""

import re

from tabs.data.corpus import Sentence
from tabs.data.source import Source
from tabs.data.text.char_spans import Mark, Marked, to_sentences

_PASSAGE = re.compile(r"([^|\s]+)\|([ta])\|(.*)")
_MENTION = re.compile(r"([^\t]+)\t(\d{1,18})\t(\d{1,18})\t([^\t]*)\t([^\t]+)(\t.*)?")


def matches(source: Source) -> bool:
    return any((found := _PASSAGE.match(line)) and found[2] == "t" for line in source.opening[:1])


def read(source: Source) -> list[Sentence]:
    items: list[Marked] = []
    for number, line in enumerate(source.lines, 1):
        passage, current = _PASSAGE.fullmatch(line), items[-1].fields["id"] if items else None
        if passage and passage[2] == "t":
            items.append(Marked(passage[3], [], number, {"id": passage[1]}))
        elif passage and passage[1] == current:
            items[-1].text += " " + passage[3]
        elif (mention := _MENTION.fullmatch(line)) and mention[1] == current:
            quoted = (
                None if '"' in items[-1].text[int(mention[2]) : int(mention[3])] else mention[4]
            )  # PubTator drops "
            items[-1].marks.append(Mark(mention[5].strip(), int(mention[2]), int(mention[3]), quoted, number))
        elif re.match(rf"{re.escape(current or '')}\t[^\d\s]", line):
            source.count("relation, left out", number)
        elif line.strip() and not line.startswith("#"):
            raise source.error(number, f"neither a title, nor an abstract or a mention of the document {current}")
    return to_sentences(items, source)
