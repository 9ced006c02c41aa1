"""CoNLL columns: a word a line, and a blank line between sentences."""

import re
from collections import Counter
from collections.abc import Callable

from tabs.data.corpus import Sentence
from tabs.data.schemes import is_span_tag
from tabs.data.source import Source
from tabs.data.table import Table, is_header

_KEY_VALUE_COMMENT = re.compile(r"#+ *[\w. -]+ =( |$)|# *new(doc|par)\b|#(begin|end) document")


def matches(source: Source) -> bool:
    return True


def read(source: Source) -> list[Sentence]:
    return _Reader(source).table().tagged(source)


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        opening = [line for line in source.opening if not line.startswith("-DOCSTART-")]
        has_tabs = 2 * sum("\t" in line.strip() or line.startswith(" \t") for line in opening) > len(opening)
        self.delimiter = source.options.delimiter or ("\t" if has_tabs else " ")
        self.split: Callable[[str], list[str]] = _split_at_spaces if self.delimiter == " " else self._split_at_delimiter
        widths = Counter(len(self.split(line)) for line in opening)
        self.width = max(widths, key=widths.__getitem__, default=1)

    def table(self) -> Table:
        table = Table([], [])
        rows: list[list[str]] = []
        numbers: list[int] = []
        split, width = self.split, self.width
        for number, line in enumerate([*self.source.lines, ""], 1):
            if not line.strip(" \t") or line.startswith("-DOCSTART-") or (line.isspace() and width > 1):
                if rows:
                    table.sentences.append(rows)
                    table.row_lines.append(numbers)
                    rows, numbers = [], []
                continue
            fields = split(line)
            if line[0] == "#" and self._is_comment(line, fields, number, inside_sentence=bool(rows)):
                continue
            if not (rows or table.sentences or table.names) and is_header(fields, self.source.options):
                table.names = self._mended(line, fields, number)
                continue
            rows.append(fields if len(fields) == width else self._mended(line, fields, number))
            numbers.append(number)
        return table

    def _split_at_delimiter(self, line: str) -> list[str]:
        # Spaces inside a field belong to it, and so do those that are all of it.
        return [field.strip(" ") or field for field in line.rstrip(" " + self.delimiter).split(self.delimiter)]

    def _mended(self, line: str, fields: list[str], number: int) -> list[str]:
        if len(fields) == self.width:
            return fields
        if self.delimiter == " " and line.startswith("  ") and len(fields) == self.width - 1 > 0:
            self.source.count("word that is a space", number)
            return [" ", *fields]
        if self.delimiter == "\t" and "\t" not in line and len(_split_at_spaces(line)) == self.width:
            self.source.count("line with spaces in place of tabs", number)
            return _split_at_spaces(line)
        if self.delimiter == " " and self.source.options.spaced_words and len(fields) > self.width:
            self.source.count("word with a space inside", number)
            first_tag = len(fields) - self.width + 1
            return [" ".join(fields[:first_tag]), *fields[first_tag:]]
        spaced = self.delimiter == " " and len(fields) > self.width
        advice = "if the first word holds a space, pass --spaced-words" if spaced else "mend it, or see --delimiter"
        raise self.source.error(number, f"{len(fields)} columns where other lines have {self.width}; {advice}")

    def _is_comment(self, line: str, fields: list[str], number: int, *, inside_sentence: bool) -> bool:
        """`#` is also a word, and hashtags start with it."""
        if self.source.options.comments is not None:
            return self.source.options.comments
        if len(fields) != self.width:
            # "#tag" alone is more likely a word that lost its tag, which must not vanish.
            is_comment = line.startswith(("# ", "##")) or not inside_sentence
        elif inside_sentence or self.delimiter != " " or self.width == 1:
            is_comment = False
        else:
            is_comment = _KEY_VALUE_COMMENT.match(line) is not None
            if not is_comment and not self._could_be_tag(fields[-1]):
                raise self.source.error(number, "a comment or a word? Say which with --comments or --no-comments")
        if is_comment:
            self.source.count("comment line, skipped", number)
        return is_comment

    def _could_be_tag(self, field: str) -> bool:
        if is_span_tag(field) or field == "#":
            return True
        return any(line.endswith(" " + field) for line in self.source.lines if not line.startswith("#"))


def _split_at_spaces(line: str) -> list[str]:
    # str.split would also split at no-break spaces, which are part of words.
    return line.split() if line.isascii() else re.split(r"[ \t]+", line.strip(" \t"))
