"""Sentences as rows of cells, and the choice of the columns with the words and the tags."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from typing import Any

from tabs.data import clues
from tabs.data.clues import (
    MOST,
    Kind,
    looks_like_tag,
    names_predictions,
    names_tags,
    names_words,
    only_predictions,
    plain_name,
    share,
)
from tabs.data.corpus import ReadOptions, Sentence
from tabs.data.schemes import is_entity_tag, is_span_tag
from tabs.data.source import Source
from tabs.errors import InputError

_ADDRESS = re.compile(r"\d+[-:_]\d+")  # a word's number in its sentence, or its offsets
_BLANKS = {"", "_", "-"}
_SAMPLE_ROWS = 5000  # the columns are chosen by these
_MORE_VARIED = 3  # a column of words has over three times as many different cells as one of tags


def split_cells(line: str, width: int, delimiter: str = "\t") -> list[str]:
    """Empty cells at the line's end are kept only up to `width`. A cell of nothing but spaces is a word."""
    cells = line.rstrip(" " + delimiter).split(delimiter)
    cells = [cell.strip(" ") or cell for cell in cells] if " " in line else cells
    return cells if len(cells) >= width else cells + [""] * (min(width, line.count(delimiter) + 1) - len(cells))


def is_header(fields: Sequence[str], options: ReadOptions) -> bool:
    asked = {plain_name(name) for name in (options.tag_column, options.word_column) if name and not name.isdigit()}
    if asked and asked <= {plain_name(field) for field in fields}:
        return True
    return any(map(names_words, fields)) and any(names_tags(name) or names_predictions(name) for name in fields)


@dataclass
class Table:
    """Sentences whose words are rows of equal width."""

    names: Sequence[str] = ()
    sentences: list[list[list[str]]] = field(default_factory=list)
    row_lines: list[list[int]] = field(default_factory=list)
    fields: list[dict[str, Any] | None] = field(default_factory=list)
    is_between_sentences: bool = True

    def add(self, row: list[str], line: int, fields: dict[str, Any] | None = None) -> None:
        """`fields` is the sentence's metadata, and is taken from its first row."""
        if self.is_between_sentences:
            self.sentences.append([])
            self.row_lines.append([])
            self.fields.append(fields)
            self.is_between_sentences = False
        self.sentences[-1].append(row)
        self.row_lines[-1].append(line)

    def tagged(self, source: Source, *, skipping: Sequence[int] = (), word: int | None = None) -> list[Sentence]:
        """The sentences, with the columns that the options name or the content suggests."""
        if not self.sentences:
            return []
        source.columns = _Columns(self, source, skipping).choose(word)
        source.unnamed_columns = 0 if self.names else len(self.sentences[0][0])
        return self.take(source, *source.columns)

    def entity_column(self, source: Source, word: int) -> int | None:
        """Finds a column of entities that somebody added to a format with fixed columns, such as CoNLL-U."""
        columns = _Columns(self, source, ())
        found = any(rank.kind == Kind.ENTITIES and rank.has_prefixes for rank in columns.ranks(word).values())
        return columns.choose(word)[1] if found else None

    def named(self, source: Source, word_name: str, tag_name: str) -> list[Sentence]:
        """The sentences of a format whose columns have fixed names."""
        asked = tag_name if source.options.needs_tags else None
        sentences = self.tagged(source.with_options(word_column=word_name, tag_column=asked))
        if asked and sentences and all(set(sentence.tags) == {"_"} for sentence in sentences):
            raise source.error(sentences[0].line, f"column {asked} is empty; see --tag-column")
        if asked and source.options.tag_column is None:
            tag = source.column("--tag-column", asked, self.names)
            source.findings.chose(f"using the tags in column {tag} ({asked}); --tag-column chooses another")
        return sentences

    def take(self, source: Source, word: int, tag: int | None) -> list[Sentence]:
        taken = []
        for rows, lines, fields in zip(self.sentences, self.row_lines, self.fields, strict=True):
            tokens = [row[word] for row in rows]
            tags = [] if tag is None else [row[tag].strip() for row in rows]
            if "" in tags:
                raise source.error(lines[tags.index("")], f"no tag in column {tag}; fix it, or try --tag-column")
            if "" in tokens:
                raise source.error(lines[tokens.index("")], f"no word in column {word}; fix it, or try --word-column")
            text = fields.pop("text", None) if fields else None
            taken.append(source.sentence(tokens, tags, lines[0], text=text, fields=fields))
        return taken


class _Columns:
    """Chooses among a table's columns, from a sample of its rows."""

    def __init__(self, table: Table, source: Source, skipping: Sequence[int]) -> None:
        self.table, self.source, self.line = table, source, table.row_lines[0][0] if table.sentences else 1
        sample = islice(chain.from_iterable(table.sentences), _SAMPLE_ROWS)
        self.values = [list(map(str.strip, column)) for column in zip(*sample, strict=True)]
        self.counts = [Counter(column) for column in self.values]
        # A column without a name of its own goes by its number, as in --tag-column.
        names, uses = table.names or [""] * len(self.values), Counter(table.names)
        self.names = [name if name and uses[name] == 1 else str(at) for at, name in enumerate(names)]
        self.is_tag_like = [all(map(looks_like_tag, counts)) for counts in self.counts]
        self.has_span_tags = [share(map(is_entity_tag, column)) > MOST for column in self.values]
        self.variety = list(map(len, self.counts))
        self.free = [column for column in range(len(self.values)) if column not in skipping]

    def choose(self, known_word: int | None) -> tuple[int, int | None]:
        word, tag = self.source.asked_columns(self.table.names, len(self.values))
        if word is None:
            word = self._word_column(tag) if known_word is None else known_word
        if word == tag:
            raise InputError(f"{self.source.name}: --word-column and --tag-column are both column {word}")
        self.source.findings.layers = {self.names[at]: self.counts[at] for at in self.free if at != word}
        return word, self._tag_column(word) if tag is None and self.source.options.needs_tags else tag

    def _word_column(self, tag: int | None) -> int:
        others = [column for column in self.free if column != tag]
        if not others:
            raise self.source.error(self.line, "there is no column for the words; see --tag-column and --delimiter")
        if named := [column for column in others if self.table.names and names_words(self.table.names[column])]:
            return min(named, key=lambda column: plain_name(self.table.names[column]).startswith(("text", "sentence")))
        others = [column for column in others if any(self.values[column])] or others
        others = [column for column in others if not self._counts_rows(column)] or others
        untagged = [column for column in others if not self.has_span_tags[column]] or others
        written = [column for column in untagged if not all(map(str.isdecimal, self.counts[column]))]
        if len(untagged) > len(written) + 1 and not all(self.is_tag_like[column] for column in written):
            untagged = written  # the others are offsets
        first, most_varied = untagged[0], max(untagged, key=self.variety.__getitem__)
        if len(self.values) == 2 and first == 0 and self.variety[0] >= self.variety[1]:
            return first
        if self.is_tag_like[first]:
            return next((column for column in untagged if not self.is_tag_like[column]), most_varied)
        return most_varied if _MORE_VARIED * self.variety[first] < self.variety[most_varied] else first

    def ranks(self, word: int) -> dict[int, clues.Rank]:
        filled = [column for column in self.free if column != word and set(self.counts[column]) - _BLANKS]
        return {column: clues.rank(self.names[column], self.counts[column]) for column in filled}

    def _tag_column(self, word: int) -> int:
        predicted = [column for column in self.free if column != word and names_predictions(self.names[column])]
        ranks = {column: rank for column, rank in self.ranks(word).items() if column not in predicted}
        named = [column for column in ranks if ranks[column].is_named]
        others = [column for column in ranks if not self._counts_rows(column)]
        likely = [column for column in others if self._holds_tags(column, word)]
        usual = named or likely or (others if len(others) == 1 and not predicted else [])
        candidates = [column for column in ranks if column in usual or ranks[column].kind == Kind.ENTITIES]
        if not candidates:
            cause = "no column looks like tags; name one with --tag-column, or see --delimiter and --format"
            raise self.source.error(self.line, only_predictions(self.names[predicted[0]]) if predicted else cause)
        best = max(ranks[column] for column in candidates)
        equals = [column for column in candidates if ranks[column] == best]
        equals = [at for at in equals if not self._labels_whole_sentences(at)] or equals
        blanks = {at: sum(value in _BLANKS for value in self.values[at]) for at in equals}
        equals = [at for at in equals if 2 * blanks[at] <= len(self.values[at])] or equals
        chosen = clues.fullest({column: self.values[column] for column in equals})
        if len(candidates := sorted(candidates + predicted)) > 1:
            shown = {at: f"{at} ({self.table.names[at]})" if self.table.names else str(at) for at in candidates}
            listed = ", ".join(shown.values())
            self.source.findings.chose(f"columns {listed} hold tags; using {shown[chosen]} (--tag-column)")
        return chosen

    def _labels_whole_sentences(self, column: int) -> bool:
        is_constant = all(row[column] == rows[0][column] for rows in self.table.sentences for row in rows)
        return is_constant and not any(len(tag) > 2 and is_span_tag(tag) for tag in self.counts[column])

    def _holds_tags(self, column: int, word: int) -> bool:
        if self.has_span_tags[column] or self.is_tag_like[column]:
            return True
        numeric = all(value.lstrip("-").replace(".", "", 1).isdecimal() for value in self.values[column])
        return not numeric and _MORE_VARIED * self.variety[column] < self.variety[word]

    def _counts_rows(self, column: int) -> bool:
        values = self.values[column]
        if len(self.free) > 2 and len(values) > 2 and all(map(_ADDRESS.fullmatch, values)):
            return True
        if len(self.free) < 3 or not all(value.isdecimal() and len(value) < 19 for value in values):
            return False
        numbers = list(map(int, values))
        return all(after in (0, 1, before, before + 1) for before, after in pairwise(numbers))
