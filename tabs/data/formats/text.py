"""Raw text to be tagged: a sentence or a document a line."""

from tabs.data.clues import MANY_CELLS, is_unspaced_prose, mostly, shows_tags
from tabs.data.corpus import Sentence
from tabs.data.source import Source
from tabs.data.text.words import from_text

_WIDEST_TABLE = 6  # cells; a line with more is prose, unless every line ends in something like a tag


def matches(source: Source) -> bool:
    """Any file is raw text unless it has a column of tags, or one word on each line and blank lines."""
    if source.options.needs_tags or source.options.tag_column or source.options.word_column:
        return False
    lines = [line.strip() for line in source.opening if not line.startswith("-DOCSTART-")]
    rows = [line.split() for line in lines]
    has_breaks = "\n\n" in source.text.strip()
    if all(len(row) == 1 for row in rows):
        return not has_breaks or mostly(map(is_unspaced_prose, lines))
    if len(rows) > 1 and len({len(row) for row in rows}) == 1 and all(" " not in line for line in lines):
        return False  # tab-separated columns
    if len(rows) < 2 or (
        max(map(len, rows[-5:])) > _WIDEST_TABLE and not all(row[-1] == "O" or "-" in row[-1] for row in rows)
    ):
        return True
    first, last = ([row[at] if len(row) > 1 else "" for row in rows] for at in (0, -1))
    inner = list(zip(*rows, strict=True))[1:-1] if len(set(map(len, rows))) == 1 else []
    # O alone is a word too: many a Portuguese sentence starts with it.
    others = [cells for cells in (first, *inner) if len(cells) >= MANY_CELLS or max(map(len, cells)) > 1]
    return not any(shows_tags(cells, has_breaks) for cells in (last, *others))


def read(source: Source) -> list[Sentence]:
    if source.options.needs_tags:
        raise source.error(1, "raw text has no tags")
    lines = source.lines[:-1] if source.lines[-1] == "" else source.lines
    return [from_text(line, source.line_offset + number, source.name) for number, line in enumerate(lines, 1)]
