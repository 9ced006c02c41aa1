"""A file's bytes, and its text in the right encoding."""

import functools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tabs.data.corpus import MAX_LINE_CHARACTERS, MAX_SENTENCE_WORDS, Findings, ReadOptions, Sentence, too_many_words
from tabs.data.files import raw_bytes
from tabs.data.tables.names import plain_name
from tabs.errors import InputError

_FEW_ACCENTS = re.compile(rb"[\0-\x7f]*+(?:[\x80-\xff]{1,3}+(?:[\0-\x7f]++|\Z)){1,12}+")
_BREAK = re.compile(r"\n(?:[^\S\n]*+(?=\n)|-DOCSTART-)")
_LARGE = 2**23  # characters
_SHOWN = 100  # characters of a refused line


class Source:
    """One file on its way through a reader."""

    def __init__(self, name: str, data: bytes, options: ReadOptions, findings: Findings, line_offset: int = 0) -> None:
        self.name, self.options, self.findings = name, options, findings
        self.line_offset = line_offset  # the lines before `data`, where that is a piece of a file
        self.columns: tuple[int, int | None] | None = None  # those chosen for words and tags
        self.unnamed_columns = 0  # how many there were to choose from, where no header names them
        self.data = data
        self.encoding = "binary"  # until the text is asked for

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.place(line)}: {cause}")

    def count(self, problem: str, line: int, times: int = 1) -> None:
        self.findings.count(problem, self.place(line), times)

    def sentence(self, tokens: list[str], tags: list[str], line: int, **others: Any) -> Sentence:
        return Sentence(tokens, tags, self.line_offset + line, self.name, **others)

    def column(self, flag: str, wanted: str, names: Sequence[str], width: int = 0) -> int:
        """The one that a flag names. `width` is for columns without names."""
        width, plain = width or len(names), list(map(plain_name, names))
        if wanted.isdecimal() and len(wanted) < 19 and int(wanted) < width:
            return int(wanted)
        if plain_name(wanted) in plain:
            return plain.index(plain_name(wanted))
        known = f"0 to {width - 1}" + (f" ({', '.join(names):.300})" if names else "")
        raise InputError(f"{self.name}: {flag} {wanted:.60} is none of its columns, which are {known}")

    def asked_columns(self, names: Sequence[str], width: int = 0) -> list[int | None]:
        """Of the words and of the tags."""
        flags = {"--word-column": self.options.word_column, "--tag-column": self.options.tag_column}
        return [None if asked is None else self.column(flag, asked, names, width) for flag, asked in flags.items()]

    def with_options(self, **changes: Any) -> "Source":
        return Source(self.name, self.data, replace(self.options, **changes), self.findings, self.line_offset)

    def place(self, line: int) -> str:
        return f"{self.name}:{self.line_offset + line}"

    def sibling(self, path: Path) -> "Source":
        return Source(*raw_bytes.content(str(path)), self.options, self.findings)

    @contextmanager
    def showing_the_line(self) -> Iterator[None]:
        """Adds to a refusal the line that it names."""
        try:
            yield
        except InputError as error:
            named = re.match(rf"{re.escape(self.name)}:(\d+): ", str(error))
            if named and "text" in vars(self) and (at := int(named[1]) - self.line_offset) > 0:
                line = next(islice(re.finditer("^.*", self.text, re.MULTILINE), at - 1, None), [""])[0]
                if line.strip():
                    raise InputError(f"{error}\n    {line[:_SHOWN]!r}{'...' * (len(line) > _SHOWN)}") from error
            raise

    @functools.cached_property
    def original(self) -> str:
        """With its own line ends, which offsets count."""
        self.encoding = self.options.encoding or self._detect_encoding()
        try:
            text = self.data.decode(self.encoding)
        except LookupError as error:
            raise InputError(f"--encoding: unknown encoding {self.encoding!r}") from error
        except UnicodeError as error:
            line = self.data.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise self.error(line, f"not valid {self.encoding}; name the file's encoding with --encoding") from error
        if "\0" in text:
            raise self.error(text.count("\n", 0, text.index("\0")) + 1, "a NUL character: not text, or try --encoding")
        return text

    @functools.cached_property
    def text(self) -> str:
        return self.original.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")

    @functools.cached_property
    def lines(self) -> list[str]:
        # Not splitlines: it also breaks at U+0085 and U+2028, which occur inside words.
        lines = self.text.replace("\n\ufeff", "\n").split("\n")
        if len(longest := max(lines, key=len)) > MAX_LINE_CHARACTERS:
            raise raw_bytes.line_too_long(self.name, self.line_offset + lines.index(longest) + 1)
        return lines

    @functools.cached_property
    def opening(self) -> list[str]:
        """The first lines that hold something and are no comment: what formats are told apart by."""
        lines = self.text[:200_000].split("\n")
        whole = lines if len(lines) == 1 or len(self.text) <= 200_000 else lines[:-1]
        filled = [line for line in whole if line.strip()]
        return ([line for line in filled if not line.startswith("#")] or filled)[:200]

    def check_breaks(self) -> None:
        """For formats with a word a line. Refuses a large file without blank lines before it is taken apart."""
        text, start = self.text, 0
        if len(text) < _LARGE:
            return
        for end in chain((found.end() for found in _BREAK.finditer(text)), [len(text)]):
            if end - start > MAX_SENTENCE_WORDS and text.count("\n", start, end) > 2 * MAX_SENTENCE_WORDS:
                raise too_many_words(self.place(text.count("\n", 0, start + 1) + 1))
            start = end

    def _detect_encoding(self) -> str:
        is_wide = b"\0" in self.data[:4096]
        if not is_wide and (self.data.isascii() or _is_partly_utf8(self.data)):
            return "utf-8"  # if it is damaged or mixed, any other encoding would garble the sound part
        import chardet

        if not is_wide and _FEW_ACCENTS.fullmatch(self.data):  # too few: chardet takes "España" for Hebrew
            encoding = "windows-1252" if re.search(b"[\x80-\x9f]", self.data) else "latin-1"
        else:
            found = chardet.detect(self.data, max_bytes=len(self.data), encoding_era=chardet.EncodingEra.MODERN_WEB)
            encoding = (found["encoding"] or "utf-8").lower()
            encoding = {"iso-8859-1": "latin-1"}.get(encoding, encoding)
        if not encoding.startswith("utf"):
            self.findings.chose(f"not UTF-8, so read as {encoding} (--encoding)")
        return encoding


def _is_partly_utf8(data: bytes) -> bool:
    """Only Latin letters count beside damage: Chinese or Japanese in another encoding is often UTF-8 by chance."""
    lenient = data.decode("utf-8", errors="ignore")
    damaged = len(data) - len(lenient.encode())
    if not damaged:
        return True
    latin, other = (len(re.findall(f"[{letters}]", lenient)) for letters in ("\xc0-\xff", "^\0-\x7f"))
    return 10 * latin >= damaged or other >= 2 * damaged
