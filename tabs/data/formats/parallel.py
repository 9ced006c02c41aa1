"""Words in one file and their tags in another, line for line, such as seq.in and seq.out."""

import re
from itertools import zip_longest
from pathlib import Path

from tabs.data.clues import mostly
from tabs.data.corpus import Sentence
from tabs.data.source import Source, opened
from tabs.data.tables.table import Table

_FOR_WORDS = ("in", "input", "src", "source", "word", "words", "tokens", "text", "texts", "sentences", "sents")
_FOR_TAGS = ("out", "output", "tgt", "target", "tag", "tags", "label", "labels", "ner", "bio", "slots")
_OPENING_BYTES = 2**14
_ITEM = re.compile(r"[^ \t]+")


def matches(source: Source) -> bool:
    return _pair(Path(source.name)) is not None


def is_companion(path: Path) -> bool:
    """The file of tags is read along with that of words, and so is the file of intents beside seq.in."""
    if path.name == "label" and _pair(path.with_name("seq.in")):
        return True
    return (pair := _pair(path)) is not None and pair[1] == path


def read(source: Source) -> list[Sentence]:
    if (pair := _pair(Path(source.name))) is None:
        raise source.error(1, "no file beside it has a tag for each word; name the two like seq.in and seq.out")
    words, tags = (source.sibling(path) for path in pair)
    source.encoding = words.encoding if words.lines else source.encoding
    has_intents = pair[0].name == "seq.in" and pair[0].with_name("label").is_file()
    intents = source.sibling(pair[0].with_name("label")).lines if has_intents else []
    table, is_a_word_a_line = Table(), all(len(_ITEM.findall(line)) < 2 for line in words.lines)
    for number, (*lines, intent) in enumerate(zip_longest(words.lines, tags.lines, intents, fillvalue=""), 1):
        tokens, found = map(_ITEM.findall, lines)
        if len(tokens) != len(found):
            raise words.error(number, f"{len(tokens)} words, but that line of {tags.name} has {len(found)} tags")
        for row in zip(tokens, found, strict=True):
            table.add(list(row), number, {"intent": intent.strip()} if has_intents else None)
        table.is_between_sentences = not (is_a_word_a_line and tokens)
    return table.take(words, 0, 1 if source.options.needs_tags else None)


def _pair(path: Path) -> tuple[Path, Path] | None:
    """Given either, finds the file of words and the file of tags. Their names differ in one part."""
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
    """Whether most lines have as many tags as words. A file that repeats the words is some tagger's output."""
    with opened(str(words)) as first, opened(str(tags)) as second:
        openings = [map(bytes.split, file.block(_OPENING_BYTES).splitlines()) for file in (first, second)]
    pairs = [pair for pair in zip(*openings, strict=False) if any(pair)]
    return mostly(len(tokens) == len(found) and tokens[0] != found[0] for tokens, found in pairs)
