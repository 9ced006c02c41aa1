"""Words in one file and their tags in another, line for line, such as seq.in and seq.out."""

import re
from itertools import groupby, zip_longest
from pathlib import Path

from tabs.data.corpus import Sentence
from tabs.data.raw_bytes import opened
from tabs.data.source import Source

_FOR_WORDS = ("in", "input", "src", "source", "word", "words", "tokens", "text", "texts", "sentences", "sents")
_FOR_TAGS = ("out", "output", "tgt", "target", "tag", "tags", "label", "labels", "ner", "bio", "slots")
_OPENING_BYTES = 2**14


def matches(source: Source) -> bool:
    return _pair(Path(source.name)) is not None


def is_companion(path: Path) -> bool:
    """The tags, and the intents that stand beside seq.in."""
    if path.name == "label" and _pair(path.with_name("seq.in")):
        return True
    return (pair := _pair(path)) is not None and pair[1] == path


def read(source: Source) -> list[Sentence]:
    if (pair := _pair(Path(source.name))) is None:
        raise source.error(1, "no file beside it has a tag for each word; name the two like seq.in and seq.out")
    words, tags = (source.sibling(path) for path in pair)
    source.encoding = words.encoding if words.lines else source.encoding
    rows = []
    for number, lines in enumerate(zip_longest(words.lines, tags.lines, fillvalue=""), 1):
        tokens, found = (re.findall(r"[^ \t]+", line) for line in lines)
        if len(tokens) != len(found):
            raise words.error(number, f"{len(tokens)} words, but that line of {tags.name} has {len(found)} tags")
        rows.append(Sentence(tokens, found if source.options.needs_tags else [], number, words.name))
    if any(len(row.tokens) > 1 for row in rows):
        return _with_intents([row for row in rows if row.tokens], pair[0], source)
    blocks = [list(block) for filled, block in groupby(rows, lambda row: bool(row.tokens)) if filled]  # a word a line
    return [
        Sentence(
            [row.tokens[0] for row in block], [tag for row in block for tag in row.tags], block[0].line, words.name
        )
        for block in blocks
    ]


def _with_intents(sentences: list[Sentence], words: Path, source: Source) -> list[Sentence]:
    if words.name == "seq.in" and words.with_name("label").is_file():
        intents = source.sibling(words.with_name("label")).lines
        for sentence in sentences:
            sentence.fields = {"intent": "".join(intents[sentence.line - 1 : sentence.line]).strip()}
    return sentences


def _pair(path: Path) -> tuple[Path, Path] | None:
    """The words' file and the tags', whichever of them this is. Their names differ in one part."""
    parts = re.split(r"([^A-Za-z]+)", path.name)
    for at, part in enumerate(parts):
        for own, others in ((_FOR_WORDS, _FOR_TAGS), (_FOR_TAGS, _FOR_WORDS)):
            for other in others if part.lower() in own else ():
                spelt = other.upper() if part.isupper() else other.title() if part.istitle() else other
                partner = path.with_name("".join([*parts[:at], spelt, *parts[at + 1 :]]))
                words, tags = (path, partner) if own is _FOR_WORDS else (partner, path)
                if partner.is_file() and path.is_file() and _agree(words, tags):
                    return words, tags
    return None


def _agree(words: Path, tags: Path) -> bool:
    """Most lines have as many tags as words, and share none: a tagger's output repeats its input."""
    openings = []
    for path in (words, tags):
        with opened(str(path)) as file:
            openings.append([line.split() for line in file.block(_OPENING_BYTES).splitlines()])
    pairs = [pair for pair in zip(*openings, strict=False) if any(pair)]
    agreeing = sum(len(tokens) == len(found) and tokens[0] != found[0] for tokens, found in pairs)
    return 2 * agreeing > len(pairs)
