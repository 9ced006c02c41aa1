"""Which column holds the words, and which the tags. Every format with columns asks here."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from tabs.data import tag_layers
from tabs.data.corpus import ReadOptions, Sentence
from tabs.data.schemes import is_span_tag, usual_spelling
from tabs.data.source import Source
from tabs.errors import InputError

_WORD_NAMES = re.compile(r"(word|token|form|text|sentence)s?|tokeni[sz]ed_(text|words)")
_TAG_NAMES = re.compile(
    r"((ner|pos|chunk|bio|iob|entity|gold|ne|word|token|slot)_?)?(tag|label)s?"
    r"|ner|[ux]?pos|chunks?|(named_)?entit(y|ies)|bio|iob|slots"
)
_TAG_LIKE = re.compile(r"[^\w\s]{1,3}|-?[A-Z][A-Z0-9$_+|.:/-]*")
_ADDRESS = re.compile(r"\d+[-:_]\d+")  # a word's number in its sentence, or its offsets
_PARTS_OF_SPEECH = frozenset(  # Universal Dependencies' and the Penn Treebank's
    "ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB CC CD DT EX FW IN JJ JJR JJS MD "  # noqa: SIM905
    "NN NNS NNP NNPS PDT POS PRP PRP$ RB RBR RBS RP TO UH VB VBD VBG VBN VBP VBZ WDT WP WRB".split()
)
_MANY_CELLS = 20
_BLANKS = {"", "_", "-"}
_SAMPLE_ROWS = 5000


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def names_words(name: str) -> bool:
    return _WORD_NAMES.fullmatch(plain_name(name)) is not None


def names_tags(name: str) -> bool:
    return _TAG_NAMES.fullmatch(plain_name(name)) is not None


def rank_layer(name: str, counts: Counter[str]) -> tag_layers.Rank:
    return tag_layers.rank(counts, plain_name(name) if names_tags(name) else "")


def split_cells(line: str, width: int, delimiter: str = "\t") -> list[str]:
    """Empty cells at the line's end count as far as the table is wide. A cell of nothing but spaces is a word."""
    cells = line.rstrip(" " + delimiter).split(delimiter)
    cells = [cell.strip(" ") or cell for cell in cells] if " " in line else cells
    return cells if len(cells) >= width else cells + [""] * (min(width, line.count(delimiter) + 1) - len(cells))


def looks_like_tag(value: str) -> bool:
    return _TAG_LIKE.fullmatch(value) is not None


def shows_tags(cells: Sequence[str], has_breaks: bool = False) -> bool:
    """Whether input that needs no tags has them all the same. Prose too may end its lines in "Plan B" or "IBM"."""
    entities = [tag for tag in map(usual_spelling, cells) if tag == "O" or (len(tag) > 2 and is_span_tag(tag))]
    if 10 * len(entities) > 6 * len(cells):
        return "O" in entities or all(tag[0] in "BI" and tag[2:].isupper() for tag in entities)
    words = [cell for cell in cells if any(map(str.isalpha, cell))]
    if 2 * len(words) < len(cells):
        return False
    if 10 * sum(cell in _PARTS_OF_SPEECH for cell in words) > 7 * len(words):
        return True
    repeats = len(cells) >= _MANY_CELLS and 3 * len(set(cells)) < len(cells)
    return repeats and has_breaks and 10 * sum(map(looks_like_tag, cells)) > 9 * len(cells)


def is_header(fields: Sequence[str], options: ReadOptions) -> bool:
    asked = {plain_name(name) for name in (options.tag_column, options.word_column) if name and not name.isdigit()}
    if asked and asked <= {plain_name(field) for field in fields}:
        return True
    return any(map(names_words, fields)) and any(map(names_tags, fields))


def find_column(flag: str, wanted: str, names: Sequence[str], width: int, file: str) -> int:
    if wanted.isdecimal() and len(wanted) < 19 and int(wanted) < width:
        return int(wanted)
    plain = [plain_name(name) for name in names]
    if plain_name(wanted) in plain:
        return plain.index(plain_name(wanted))
    known = f"0 to {width - 1}" + (f" ({', '.join(names)})" if names else "")
    raise InputError(f"{file}: {flag} {wanted:.60} is none of its columns, which are {known}")


@dataclass
class Table:
    """Sentences whose words are rows of equal width."""

    sentences: list[list[list[str]]]
    row_lines: list[list[int]]
    names: Sequence[str] = ()
    fields: list[dict[str, Any]] = field(default_factory=list)  # for each sentence, or for none

    def tagged(self, source: Source, *, skipping: Sequence[int] = (), word: int | None = None) -> list[Sentence]:
        """The sentences, with the columns that the options name or the content suggests."""
        if not self.sentences:
            return []
        source.columns = _Columns(self, source, skipping).choose(word)
        source.unnamed_columns = 0 if self.names else len(self.sentences[0][0])
        return self.take(source, *source.columns)

    def entity_column(self, source: Source, word: int) -> int | None:
        """For formats that say which column has their tags, but to which people add entities."""
        columns = _Columns(self, source, ())
        found = any(
            rank.kind == tag_layers.Kind.ENTITIES and rank.has_prefixes for rank in columns.ranks(word).values()
        )
        return columns.choose(word)[1] if found else None

    def take(self, source: Source, word: int, tag: int | None) -> list[Sentence]:
        taken = []
        for rows, lines in zip(self.sentences, self.row_lines, strict=True):
            tokens = [row[word] for row in rows]
            tags = [] if tag is None else [row[tag].strip() for row in rows]
            if "" in tags:
                raise source.error(lines[tags.index("")], f"no tag in column {tag}; fix it, or try --tag-column")
            if "" in tokens:
                raise source.error(lines[tokens.index("")], f"no word in column {word}; fix it, or try --word-column")
            taken.append(Sentence(tokens, tags, source.line_offset + lines[0], source.name))
        for sentence, fields in zip(taken, self.fields, strict=False):
            sentence.text, sentence.fields = fields.pop("text", None), fields
        return taken


class _Columns:
    def __init__(self, table: Table, source: Source, skipping: Sequence[int]) -> None:
        self.table, self.source = table, source
        sample: list[list[str]] = []
        for rows in table.sentences:
            sample += rows
            if len(sample) > _SAMPLE_ROWS:
                break
        self.values = [[value.strip() for value in column] for column in zip(*sample, strict=True)]
        self.counts = [Counter(column) for column in self.values]
        self.free = [column for column in range(len(self.values)) if column not in skipping]

    def choose(self, known_word: int | None) -> tuple[int, int | None]:
        options = self.source.options
        word, tag = self._asked("--word-column", options.word_column), self._asked("--tag-column", options.tag_column)
        if word is None:
            word = self._word_column(tag) if known_word is None else known_word
        if word == tag:
            raise InputError(f"{self.source.name}: --word-column and --tag-column are both column {word}")
        if tag is None and options.needs_tags:
            tag = self._tag_column(word)
        return word, tag

    def _asked(self, flag: str, wanted: str | None) -> int | None:
        return (
            None if wanted is None else find_column(flag, wanted, self.table.names, len(self.values), self.source.name)
        )

    def _word_column(self, tag: int | None) -> int:
        others = [column for column in self.free if column != tag]
        if not others:
            raise self._error("there is no column for the words; see --tag-column and --delimiter")
        named = [column for column in others if self.table.names and names_words(self.table.names[column])]
        if named:
            return min(named, key=lambda column: plain_name(self.table.names[column]).startswith(("text", "sentence")))
        others = [column for column in others if any(self.values[column])] or others
        others = [column for column in others if not self._counts_rows(column)] or others
        untagged = [column for column in others if not self._holds_span_tags(column)] or others
        written = [column for column in untagged if not all(map(str.isdecimal, self.counts[column]))]
        if len(untagged) > len(written) + 1 and not all(map(self._looks_like_tags, written)):
            untagged = written  # the others are offsets
        first, most_varied = untagged[0], max(untagged, key=self._variety)
        if len(self.values) == 2 and first == 0 and self._variety(0) >= self._variety(1):
            return first
        if self._looks_like_tags(first):
            return next((column for column in untagged if not self._looks_like_tags(column)), most_varied)
        return most_varied if 3 * self._variety(first) < self._variety(most_varied) else first

    def ranks(self, word: int) -> dict[int, tag_layers.Rank]:
        names = self.table.names or [""] * len(self.counts)
        filled = [column for column in self.free if column != word and set(self.counts[column]) - _BLANKS]
        return {column: rank_layer(names[column], self.counts[column]) for column in filled}

    def _tag_column(self, word: int) -> int:
        ranks = self.ranks(word)
        named = [column for column in ranks if ranks[column].is_named]
        others = [column for column in ranks if not self._counts_rows(column)]
        likely = [column for column in others if self._holds_tags(column, word)]
        usual = named or likely or (others if len(others) == 1 else [])
        candidates = [column for column in ranks if column in usual or ranks[column].kind == tag_layers.Kind.ENTITIES]
        if not candidates:
            raise self._error("no column looks like tags; name one with --tag-column, or see --delimiter and --format")
        best = max(ranks[column] for column in candidates)
        chosen = self._fullest([column for column in candidates if ranks[column] == best])
        if len(candidates) > 1:
            listed = ", ".join(map(self._describe, candidates))
            self.source.findings.chose(f"columns {listed} hold tags; using {self._describe(chosen)} (--tag-column)")
        return chosen

    def _fullest(self, candidates: list[int]) -> int:
        """The last, unless it is an empty or nested layer, a word's flags, or a label of the whole sentence."""
        for is_minor in (self._is_constant_in_sentences, self._is_mostly_blank):
            candidates = [column for column in candidates if not is_minor(column)] or candidates
        while len(candidates) > 1 and self._is_nested(candidates[-1], candidates[-2]):
            candidates = candidates[:-1]
        return candidates[-1]

    def _is_constant_in_sentences(self, column: int) -> bool:
        return all(row[column] == rows[0][column] for rows in self.table.sentences for row in rows) and not any(
            len(tag) > 2 and is_span_tag(tag) for tag in self.counts[column]
        )

    def _is_mostly_blank(self, column: int) -> bool:
        blanks = sum(self.counts[column][blank] for blank in _BLANKS)
        return 2 * blanks > len(self.values[column])

    def _is_nested(self, inner: int, outer: int) -> bool:
        """Its entities lie inside the other's, and are fewer and of the same types: chunks hold entities too."""
        if not (self._holds_span_tags(inner) and self._holds_span_tags(outer)):
            return False
        pairs = [pair for pair in zip(self.values[inner], self.values[outer], strict=True) if pair != ("O", "O")]
        inside = [(tag, around) for tag, around in pairs if tag != "O"]
        types = {tag[2:5] for tag in self.counts[outer]}
        return 2 * len(inside) < len(pairs) and all(around != "O" and tag[2:5] in types for tag, around in inside)

    def _holds_tags(self, column: int, word: int) -> bool:
        if self._holds_span_tags(column) or self._looks_like_tags(column):
            return True
        numeric = all(value.lstrip("-").replace(".", "", 1).isdecimal() for value in self.values[column])
        return not numeric and 3 * self._variety(column) < self._variety(word)

    def _holds_span_tags(self, column: int) -> bool:
        spans = sum(count for value, count in self.counts[column].items() if is_span_tag(usual_spelling(value)))
        return 10 * spans > 7 * len(self.values[column])

    def _looks_like_tags(self, column: int) -> bool:
        return all(map(looks_like_tag, self.counts[column]))

    def _counts_rows(self, column: int) -> bool:
        values = self.values[column]
        if len(self.free) > 2 and len(values) > 2 and all(map(_ADDRESS.fullmatch, values)):
            return True
        if len(self.free) < 3 or not all(value.isdecimal() and len(value) < 19 for value in values):
            return False
        numbers = list(map(int, values))
        return all(after in (0, 1, before, before + 1) for before, after in pairwise(numbers))

    def _variety(self, column: int) -> int:
        return len(self.counts[column])

    def _describe(self, column: int) -> str:
        return f"{column} ({self.table.names[column]})" if self.table.names else str(column)

    def _error(self, cause: str) -> InputError:
        return self.source.error(self.table.row_lines[0][0], cause)
