"""CoNLL columns: a word a line, and a blank line between sentences."""

import re
from collections import Counter
from collections.abc import Callable

from tabs.data.corpus import Sentence
from tabs.data.plausible import unknown_layout
from tabs.data.schemes import is_span_tag
from tabs.data.source import Source
from tabs.data.table import Table, is_header

ESCAPED_MARK = re.compile(r"\\+-DOCSTART-")  # as tabs writes a word that would pass for a document's start
_KEY_VALUE_COMMENT = re.compile(r"#+ *[\w. -]+ =( |$)|# *new(doc|par)\b|#(begin|end) document|# id \S+\s\w+=")


def matches(source: Source) -> bool:
    return True


def read(source: Source) -> list[Sentence]:
    source.check_breaks()
    sentences = _Reader(source).table().tagged(source)
    for sentence in sentences if "\\-DOCSTART-" in source.text else ():
        sentence.tokens = [word[1:] if ESCAPED_MARK.match(word) else word for word in sentence.tokens]
    return sentences


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._last_fields: Counter[str] | None = None
        opening = [line for line in source.opening if not line.startswith("-DOCSTART-")]
        has_tabs = 2 * sum("\t" in line.strip() or line.startswith(" \t") for line in opening) > len(opening)
        self.delimiter = source.options.delimiter or ("\t" if has_tabs else " ")
        self.split: Callable[[str], list[str]] = _split_at_spaces if self.delimiter == " " else self._split_at_delimiter
        rows = list(map(self.split, opening))
        widths = Counter(map(len, rows))
        self.width = max(widths, key=widths.__getitem__, default=1)
        self.is_uneven = len(rows) > 1 and 10 * widths[self.width] < 7 * len(rows) - 5
        # A morphological analyser gives each word as many features as it has.
        self.has_ragged_features = (
            10 * widths[self.width] < 8 * len(rows)
            and self.delimiter == "\t"
            and all(len(row) > 2 and is_span_tag(row[-1]) and not row[0].isdecimal() for row in rows)
            and not (source.options.tag_column or source.options.word_column)
        )
        if self.has_ragged_features:
            source.findings.chose("its lines differ in their number of columns; using the first and the last")
            self.split, self.width = self._first_and_last, 2

    def table(self) -> Table:
        table = Table([], [])
        rows: list[list[str]] = []
        numbers: list[int] = []
        split, width = self.split, self.width
        for number, line in enumerate([*self.source.lines, ""], 1):
            is_blank = not line or (line.isspace() and (width > 1 or not line.strip(" \t")))
            if is_blank or (line[0] == "-" and line.startswith("-DOCSTART-")):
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

    def _first_and_last(self, line: str) -> list[str]:
        fields = self._split_at_delimiter(line)
        return fields[:1] + fields[1:][-1:]

    def _mended(self, line: str, fields: list[str], number: int) -> list[str]:
        if len(fields) == self.width:
            return fields
        if self.delimiter == " " and line.startswith(("  ", "\t ")) and len(fields) == self.width - 1 > 0:
            self.source.count("word that is a space", number)
            return [line[0], *fields]
        if self.delimiter == "\t" and "\t" not in line and len(_split_at_spaces(line)) == self.width:
            self.source.count("line with spaces in place of tabs", number)
            return _split_at_spaces(line)
        if self.delimiter == " " and self.source.options.spaced_words and len(fields) > self.width:
            self.source.count("word with a space inside", number)
            first_tag = len(fields) - self.width + 1
            return [" ".join(fields[:first_tag]), *fields[first_tag:]]
        cause = f"{len(fields)} columns where other lines have {self.width}"
        spaced = self.delimiter == " " and len(fields) > self.width and is_span_tag(fields[-1])
        if not spaced and self.is_uneven:
            raise unknown_layout(self.source, number, cause, "give every line the same columns")
        spaced |= self.delimiter == " " and len(fields) > self.width and self._could_be_tag(fields[-1], line)
        advice = "if the first word holds a space, pass --spaced-words" if spaced else "mend it, or see --delimiter"
        raise self.source.error(number, f"{cause}; {advice}")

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
            if not is_comment and not self._could_be_tag(fields[-1], line):
                raise self.source.error(number, "a comment or a word? Say which with --comments or --no-comments")
        if is_comment:
            self.source.count("comment line, skipped", number)
        return is_comment

    def _could_be_tag(self, field: str, own: str) -> bool:
        if is_span_tag(field) or field == "#":
            return True
        if self._last_fields is None:
            self._last_fields = Counter(line.rpartition(" ")[2] for line in self.source.lines if line[:1] != "#")
        return self._last_fields[field] > (own[:1] != "#")


def _split_at_spaces(line: str) -> list[str]:
    # str.split would also split at no-break spaces, which are part of words.
    return line.split() if line.isascii() else re.split(r"[ \t]+", line.strip(" \t"))
