"""A file's bytes, unpacked and checked against the limits, and its text in the right encoding."""

import functools
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from tabs.data.clues import plain_name
from tabs.data.corpus import (
    MAX_FILE_BYTES,
    MAX_LINE_CHARACTERS,
    MAX_SENTENCE_WORDS,
    Findings,
    ReadOptions,
    Sentence,
    too_many_words,
)
from tabs.errors import InputError

_FEW_ACCENTS = re.compile(rb"[\0-\x7f]*+(?:[\x80-\xff]{1,3}+(?:[\0-\x7f]++|\Z)){1,12}+")
_BREAK = re.compile(r"\n(?:[^\S\n]*+(?=\n)|-DOCSTART-)")
_LARGE = 2**23  # characters; a smaller file fits the memory even as one sentence
_OPENING_CHARACTERS, _OPENING_LINES = 200_000, 200  # enough to tell the format by, and quick to try every format on
_SHOWN = 100  # characters of a refused line
_LONGEST_LINE = 4 * MAX_LINE_CHARACTERS  # bytes; a shorter one is measured in characters once it is decoded
_BLOCK = 2**22  # bytes
_WITHOUT_LINES = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff", b"PK\x03\x04")  # how Parquet, Arrow and xlsx start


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
        """Finds the column that a flag names. Where columns have no names, `width` says how many there are."""
        width, plain = width or len(names), list(map(plain_name, names))
        if wanted.isdecimal() and len(wanted) < 19 and int(wanted) < width:
            return int(wanted)
        if plain_name(wanted) in plain:
            return plain.index(plain_name(wanted))
        known = f"0 to {width - 1}" + (f" ({', '.join(names):.300})" if names else "")
        raise InputError(f"{self.name}: {flag} {wanted:.60} is none of its columns, which are {known}")

    def asked_columns(self, names: Sequence[str], width: int = 0) -> list[int | None]:
        """The columns that --word-column and --tag-column name. Each is None if its flag was not given."""
        flags = {"--word-column": self.options.word_column, "--tag-column": self.options.tag_column}
        return [None if asked is None else self.column(flag, asked, names, width) for flag, asked in flags.items()]

    def with_options(self, **changes: Any) -> "Source":
        return Source(self.name, self.data, replace(self.options, **changes), self.findings, self.line_offset)

    def place(self, line: int) -> str:
        return f"{self.name}:{self.line_offset + line}"

    def sibling(self, path: Path) -> "Source":
        return Source(*content(str(path)), self.options, self.findings)

    @contextmanager
    def showing_the_line(self) -> Iterator[None]:
        """If an error names a line of this file, adds that line's text to the message."""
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
        """The text with its line ends unchanged, as the offsets of spans count it."""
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
            raise line_too_long(self.name, self.line_offset + lines.index(longest) + 1)
        return lines

    @functools.cached_property
    def opening(self) -> list[str]:
        """The first lines that are neither blank nor comments. Formats are told apart by these."""
        lines = self.text[:_OPENING_CHARACTERS].split("\n")
        whole = lines if len(lines) == 1 or len(self.text) <= _OPENING_CHARACTERS else lines[:-1]
        filled = [line for line in whole if line.strip()]
        return ([line for line in filled if not line.startswith("#")] or filled)[:_OPENING_LINES]

    def check_breaks(self) -> None:
        """Refuses a large file with a word on each line but no blank lines, before its words fill the memory."""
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

        if not is_wide and _FEW_ACCENTS.fullmatch(self.data):  # chardet would take "España" alone for Hebrew
            encoding = "windows-1252" if re.search(b"[\x80-\x9f]", self.data) else "latin-1"
        else:
            found = chardet.detect(self.data, max_bytes=len(self.data), encoding_era=chardet.EncodingEra.MODERN_WEB)
            encoding = (found["encoding"] or "utf-8").lower()
            encoding = {"iso-8859-1": "latin-1"}.get(encoding, encoding)
        if not encoding.startswith("utf"):
            self.findings.chose(f"not UTF-8, so read as {encoding} (--encoding)")
        return encoding


def _is_partly_utf8(data: bytes) -> bool:
    """A few sound Latin letters show it. Other letters must be many, since Chinese often decodes by chance."""
    lenient = data.decode("utf-8", errors="ignore")
    damaged = len(data) - len(lenient.encode())
    if not damaged:
        return True
    latin, other = (len(re.findall(f"[{letters}]", lenient)) for letters in ("\xc0-\xff", "^\0-\x7f"))
    return 10 * latin >= damaged or other >= 2 * damaged


class Intake:
    """An open file, unpacked as it is read."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self.name, self._stream, self._line = name, stream, 1

    def block(self, size: int) -> bytes:
        return self._taken(self._stream.read, size)

    def rest_of_line(self) -> bytes:
        if len(found := self._taken(self._stream.readline, _LONGEST_LINE)) == _LONGEST_LINE:
            raise line_too_long(self.name, self._line)
        return found

    def whole(self, begun: bytes = b"") -> bytes:
        block, unbroken = begun or self.block(_BLOCK), 0
        has_lines = not block.startswith(_WITHOUT_LINES)
        # A file of JSON may be one line, so there the limit is on a string.
        breaks = b'\n\r"' if re.match(rb"[\s\0\xef\xbb\xbf\xfe\xff]*[\[{]", block) else b"\n\r"
        with tempfile.SpooledTemporaryFile(MAX_FILE_BYTES // 8) as spool:  # more waits on disk until its size is known
            while block:
                last = max(map(block.rfind, breaks))
                unbroken = unbroken + len(block) if last < 0 else len(block) - last - 1
                if has_lines and unbroken > _LONGEST_LINE:
                    raise line_too_long(self.name, self._line)
                if spool.tell() + len(block) > MAX_FILE_BYTES:
                    raise too_large(self.name)
                spool.write(block)
                block = self.block(_BLOCK)
            spool.seek(0)
            return spool.read()

    def _taken(self, read: Callable[[int], bytes], size: int) -> bytes:
        try:
            data = read(size)
        except Exception as error:  # each kind of compression raises its own
            raise InputError(f"{self.name}: a damaged gzip file (or bzip2, xz or zstd); was it cut short?") from error
        self._line += data.count(b"\n")
        return data


def content(name: str) -> tuple[str, bytes]:
    """The file's name as messages give it, and all its bytes."""
    with opened(name) as file:
        if name != "-" and Path(name).stat().st_size > MAX_FILE_BYTES:
            raise too_large(name)
        return file.name, file.whole()


@contextmanager
def opened(name: str) -> Iterator[Intake]:
    """`name` is a path, or - for standard input."""
    from xopen import xopen

    with ExitStack() as stack:
        try:
            # xopen must not see the name, only the content: a browser may unpack a file and leave it called .gz.
            file = sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb"))
            nameless = file if name == "-" else stack.enter_context(os.fdopen(file.fileno(), "rb", closefd=False))
        except OSError as error:
            raise InputError(f"{name}: {error.strerror}") from error
        yield Intake("<stdin>" if name == "-" else name, xopen(nameless, "rb", threads=0))


def too_large(name: str) -> InputError:
    return InputError(f"{name}: larger than {MAX_FILE_BYTES >> 30} GiB, once unpacked; split it into a folder of files")


def line_too_long(name: str, line: int) -> InputError:
    return InputError(f"{name}:{line}: a line of more than {MAX_LINE_CHARACTERS:,} characters")
