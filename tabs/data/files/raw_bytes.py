"""A file's bytes, unpacked, and checked against the limits before they fill the memory."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from tabs.data.corpus import MAX_FILE_BYTES, MAX_LINE_CHARACTERS
from tabs.errors import InputError

_LONGEST_LINE = 4 * MAX_LINE_CHARACTERS  # bytes; a shorter one is measured in characters once it is decoded
_BLOCK, _HELD_IN_MEMORY = 2**22, 2**27
_WITHOUT_LINES = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff", b"PK\x03\x04")


class Intake:
    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self.name, self._stream, self._line = name, stream, 1

    def block(self, size: int) -> bytes:
        return self._taken(self._stream.read, size)

    def line(self) -> bytes:
        """The rest of the line."""
        if len(found := self._taken(self._stream.readline, _LONGEST_LINE)) == _LONGEST_LINE:
            raise line_too_long(self.name, self._line)
        return found

    def whole(self, begun: bytes = b"") -> bytes:
        block, unbroken = begun or self.block(_BLOCK), 0
        has_lines = not block.startswith(_WITHOUT_LINES)
        # A file of JSON may be one line, so there the limit is on a string.
        breaks = b'\n\r"' if re.match(rb"[\s\0\xef\xbb\xbf\xfe\xff]*[\[{]", block) else b"\n\r"
        with tempfile.SpooledTemporaryFile(_HELD_IN_MEMORY) as spool:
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
    """With the name for messages."""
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
            # Without its name, so that the content decides: a browser may unpack a file and leave it called .gz.
            file = sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb"))
            nameless = file if name == "-" else stack.enter_context(os.fdopen(file.fileno(), "rb", closefd=False))
        except OSError as error:
            raise InputError(f"{name}: {error.strerror}") from error
        yield Intake("<stdin>" if name == "-" else name, xopen(nameless, "rb", threads=0))


def too_large(name: str) -> InputError:
    return InputError(f"{name}: larger than {MAX_FILE_BYTES >> 30} GiB, once unpacked; split it into a folder of files")


def line_too_long(name: str, line: int) -> InputError:
    return InputError(f"{name}:{line}: a line of more than {MAX_LINE_CHARACTERS:,} characters")
