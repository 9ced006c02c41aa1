"""CoNLL columns: a word a line, and a blank line between sentences."""

import functools
import re
from collections import Counter
from collections.abc import Callable

from tabs.data.clues import looks_like_tag, mostly, names_tags
from tabs.data.corpus import Sentence
from tabs.data.schemes import is_entity_tag, is_span_tag
from tabs.data.source import Source
from tabs.data.tables.sanity_checks import unknown_layout
from tabs.data.tables.table import Table, is_header, split_cells

ESCAPED_MARK = re.compile(r"\\+-DOCSTART-")  # tabs writes the word -DOCSTART- with a backslash before it
_KEY_VALUE_COMMENT = re.compile(r"#+ *[\w. -]+ =( |$)|# *new(doc|par)\b|#(begin|end) document|# id \S+\s\w+=")
_LANGUAGE = re.compile(r"[a-z]{2,3}(?:-[a-z]+)*:(?=.)")  # WikiANN has it before each word
_TYPE_GOES_ON = re.compile(r"(?:[^\W\d_]|[ &/()'-])*[^\W\d_]\)?")


def matches(source: Source) -> bool:
    return True


def read(source: Source) -> list[Sentence]:
    source.check_breaks()
    sentences = _Reader(source).table().tagged(source)
    for sentence in sentences if "\\-DOCSTART-" in source.text else ():
        sentence.tokens = [word[1:] if ESCAPED_MARK.match(word) else word for word in sentence.tokens]
    words = (word for sentence in sentences for word in sentence.tokens)
    if sentences and len(sentences[0].tokens) + len(sentences) > 2 and all(map(_LANGUAGE.match, words)):
        source.findings.chose("every word starts with a language code and a colon, which were left out")
        for sentence in sentences:
            sentence.tokens = [word.partition(":")[2] for word in sentence.tokens]
    return sentences


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        opening = [line for line in source.opening if not line.startswith("-DOCSTART-")]
        has_tabs = mostly("\t" in line.strip() or line.startswith(" \t") for line in opening)
        self.delimiter = source.options.delimiter or ("\t" if has_tabs else " ")
        at_delimiter = functools.partial(split_cells, width=0, delimiter=self.delimiter)
        self.split: Callable[[str], list[str]] = _split_at_spaces if self.delimiter == " " else at_delimiter
        rows = list(map(self.split, opening))
        widths = Counter(map(len, rows))
        self.width = max(widths, key=widths.__getitem__, default=1)
        # Under 70% of the lines agree, by more than half a line: no table with a slip, but some other layout.
        self.is_uneven = len(rows) > 1 and 10 * widths[self.width] < 7 * len(rows) - 5
        # A morphological analyser gives each word its own number of features, so under 80% of the lines agree.
        has_ragged_features = (
            10 * widths[self.width] < 8 * len(rows)
            and self.delimiter == "\t"
            and all(len(row) > 2 and is_span_tag(row[-1]) and not row[0].isdecimal() for row in rows)
            and not source.options.word_column
            and source.options.tag_column in (None, *map(str, range(min(widths))))
        )
        if has_ragged_features:
            self.width, self.from_the_end = min(widths), _closing_tags(rows, min(widths))
            kept = f"the first {self.width - self.from_the_end} and the last {self.from_the_end}"
            source.findings.chose(f"its lines differ in their number of columns; using {kept}")
            self.split = self._both_ends
        elif 4 * (outside := Counter(len(row) for row in rows if row[-1] == "O")).total() > len(rows):
            self.width = outside.most_common(1)[0][0]  # lines tagged O show the width; B-Job Title has a cell more

    def table(self) -> Table:
        table, split, width = Table(), self.split, self.width
        for number, line in enumerate(self.source.lines, 1):
            is_blank = not line or (line.isspace() and (width > 1 or not line.strip(" \t")))
            if is_blank or (line[0] == "-" and line.startswith("-DOCSTART-")):
                table.is_between_sentences = True
                continue
            fields = split(line)
            if line[0] == "#" and self._is_comment(line, fields, number, not table.is_between_sentences):
                continue
            if not (table.sentences or table.names) and is_header(fields, self.source.options):
                table.names = self._mended(line, fields[:width] if self.delimiter != " " else fields, number)
                continue
            table.add(fields if len(fields) == width else self._mended(line, fields, number), number)
        return table

    def _both_ends(self, line: str) -> list[str]:
        fields = split_cells(line, 0)
        first, last = fields[: -self.from_the_end], fields[-self.from_the_end :]
        return (first + ["_"] * self.width)[: self.width - len(last)] + last if first else fields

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
        if self.delimiter == " " and self._ends_in_spaced_type(fields):
            self.source.count("tag with a space inside", number)
            return [*fields[: self.width - 1], " ".join(fields[self.width - 1 :])]
        if self._differs_after_its_tag(fields):
            self.source.count("line with more or fewer cells after its tag, which were left out", number)
            return (fields + [""] * self.width)[: self.width]
        if self.delimiter != " " and len(cells := split_cells(line, self.width, self.delimiter)) == self.width:
            return cells
        cause = f"{len(fields)} columns where other lines have {self.width}"
        spaced = self.delimiter == " " and len(fields) > self.width and is_span_tag(fields[-1])
        if not spaced and self.is_uneven:
            raise unknown_layout(self.source, number, cause, "give every line the same columns, or see --tag-column")
        spaced |= self.delimiter == " " and len(fields) > self.width and self._last_fields[fields[-1]] > 1
        advice = "if the first word holds a space, pass --spaced-words"
        raise self.source.error(number, f"{cause}; {advice if spaced else 'fix it, or see --tag-column, --delimiter'}")

    def _ends_in_spaced_type(self, fields: list[str]) -> bool:
        """As in B-Job Title. Extra cells are a note if they repeat the word, differ in case, or are optional."""
        tag, rest = "".join(fields[self.width - 1 : self.width]), " ".join(fields[self.width :])
        if len(tag) < 3 or not is_span_tag(tag) or not rest:
            return False
        if fields[1:3] == ["-X-", "_"]:  # Label Studio's export, which has nothing after the tag
            return True
        is_name = _TYPE_GOES_ON.fullmatch(rest) and tag.isupper() == rest.isupper() and fields[0] not in rest.split()
        stands_alone = any(self._last_fields[f"{part}-{tag[2:]}"] for part in "BIS")
        return bool(is_name) and not (stands_alone or is_span_tag(fields[-1]))

    def _differs_after_its_tag(self, fields: list[str]) -> bool:
        """If spaces separate the cells, only --tag-column can show which of them is the tag."""
        is_tag = [is_entity_tag(field) for field in fields]
        if (asked := self.source.options.tag_column or "").isdecimal() and len(asked) < 19:
            return int(asked) < len(fields) and (self.delimiter != " " or is_tag[int(asked)])
        return self.delimiter != " " and is_tag[self.width - 1 : self.width] == [True] and not any(is_tag[self.width :])

    def _is_comment(self, line: str, fields: list[str], number: int, inside_sentence: bool) -> bool:
        """A line that starts with `#` need not be one: `#` is also a word, and hashtags start with it."""
        if self.source.options.comments is not None:
            return self.source.options.comments
        if len(fields) != self.width:
            # "#tag" alone is more likely a word that lost its tag, which must not vanish.
            is_comment = line.startswith(("# ", "##")) or not inside_sentence
        elif inside_sentence or self.width == 1:
            is_comment = False
        elif self.delimiter == " " and _KEY_VALUE_COMMENT.match(line):
            is_comment = True
        else:
            is_comment = not self._has_a_tag(fields)
            if is_comment and (self.delimiter == " " or " " not in line.strip()):
                raise self.source.error(number, "a comment or a word? Say which with --comments or --no-comments")
        self.source.count("comment line, skipped", number, is_comment)
        return is_comment

    def _has_a_tag(self, fields: list[str]) -> bool:
        last = fields[-1]
        if is_span_tag(last) or last == "#" or self._last_fields[last]:
            return True
        # Hashtags may have a tag of their own.
        is_new_tag = looks_like_tag(last) and not names_tags(last) and fields[0].count(" ") < 2
        return self.delimiter != " " and (is_new_tag or any(own == "O" or own.startswith("B-") for own in fields[1:]))

    @functools.cached_property
    def _last_fields(self) -> Counter[str]:
        """Counts the last cells of the lines that do not start with `#`."""
        return Counter(self.split(line)[-1] for line in self.source.lines if line.strip() and line[0] != "#")


def _closing_tags(rows: list[list[str]], shortest: int) -> int:
    """How many columns of tags end the lines. One that also has a fixed place from the start is not counted."""
    count = 1
    while count < shortest - 1 and mostly(is_span_tag(row[-count - 1]) for row in rows):
        if all(is_span_tag(row[shortest - count - 1]) for row in rows):
            break
        count += 1
    return count


def _split_at_spaces(line: str) -> list[str]:
    # str.split would also split at no-break spaces, which are part of words.
    return line.split() if line.isascii() else re.split(r"[ \t]+", line.strip(" \t"))
