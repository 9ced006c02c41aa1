"""Sentences and corpora, the options for reading them, and the limits on input."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

from tabs.errors import InputError, harmless

# Well above real use. Input past them is refused before it can exhaust memory.
MAX_FILE_BYTES = 2**30
MAX_LINE_CHARACTERS = 10_000_000
MAX_SENTENCE_WORDS = 100_000
MAX_NESTING = 500
MAX_TAGS = 10_000

EXAMPLE = 'like {"text": "Ada left", "label": [[0, 3, "PER"]]} or {"tokens": [...], "tags": [...]}'


def too_many_words(place: str) -> InputError:
    return InputError(f"{place}: a sentence of more than {MAX_SENTENCE_WORDS:,} words starts here; are breaks missing?")


class Task(NamedTuple):
    """What must be written back for Label Studio to recognise its task."""

    data: dict[str, Any]
    names: tuple[str, str] | None = None  # what the project calls its Labels and its Text


@dataclass(slots=True)
class Sentence:
    """One item of a file, which may be a whole document."""

    tokens: list[str]
    tags: list[str]  # empty if the file has none
    line: int = 0  # where it starts, from 1; in a table without lines, its row
    file: str = ""
    text: str | None = None  # the original, where the file has it
    offsets: list[tuple[int, int]] | None = None  # of the words in `text`, where they were cut from it
    written_tags: list[str] | None = None  # in the file's own scheme, where that differs
    fields: dict[str, Any] | None = None  # its id and metadata
    task: Task | None = None
    joins: list[int] | None = None  # the words that were split from the one before only because a span ends there
    document: int = field(default=0, compare=False)  # how many marks such as -DOCSTART- stand before it in its file

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def is_text(self) -> bool:
        """Whether tabs split a text into these words. Otherwise the file gave the words."""
        return self.offsets is not None or self.joins is not None


@dataclass(frozen=True)
class ReadOptions:
    """The reading flags. Whatever is None is told from the content."""

    format: str | None = None
    encoding: str | None = None
    scheme: str | None = None
    tag_column: str | None = None  # a name, or a number from 0
    word_column: str | None = None
    sentence_column: str | None = None
    delimiter: str | None = None
    comments: bool | None = None
    spaced_words: bool = False
    offsets: str | None = None  # how a span's start and end are counted
    records: str | None = None  # the path to them in JSON
    span_fields: str | None = None  # START,END,LABEL or POSITIONS,LABEL
    keep_unfinished: bool = False
    needs_tags: bool = True


@dataclass
class Findings:
    """What a reader decided or fixed, for the user to see."""

    choices: list[str] = field(default_factory=list)
    problems: Counter[str] = field(default_factory=Counter)
    first_seen: dict[str, str] = field(default_factory=dict)
    # The layers that --tag-column could name. Each has the counts of a sample of its tags, or None for spans.
    layers: dict[str, Counter[str] | None] = field(default_factory=dict)
    unread: dict[str, Any] = field(default_factory=dict)  # the other fields of its records, each with a value

    def chose(self, choice: str) -> None:
        if choice not in self.choices:
            self.choices.append(choice)

    def count(self, problem: str, place: str, times: int = 1) -> None:
        if times:
            self.problems[problem] += times
            self.first_seen.setdefault(problem, place)

    def lines(self) -> list[str]:
        counted = [f"{count} × {name} (first at {self.first_seen[name]})" for name, count in self.problems.items()]
        return list(map(harmless, self.choices + counted))


@dataclass
class Corpus:
    """Entity tags are in IOB2 here, whatever `scheme` the file had."""

    name: str
    sentences: list[Sentence]
    format: str
    encoding: str
    scheme: str
    findings: Findings = field(default_factory=Findings)

    def __len__(self) -> int:
        return len(self.sentences)

    def __iter__(self) -> Iterator[Sentence]:
        return iter(self.sentences)

    def __getitem__(self, index: int | slice) -> Any:
        """A sentence, or for a slice a corpus."""
        return replace(self, sentences=self.sentences[index]) if isinstance(index, slice) else self.sentences[index]

    def __repr__(self) -> str:
        return f"<Corpus {self.name!r}: {len(self)} sentences, {self.scheme} tags>"

    def tag_counts(self) -> Counter[str]:
        return Counter(chain.from_iterable(sentence.tags for sentence in self.sentences))

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for sentence in self.sentences:
            digest.update("\0".join([*sentence.tokens, *sentence.tags, "\n"]).encode(errors="surrogatepass"))
        return f"{len(self.sentences)} sentences, {digest.hexdigest()[:12]}"
