"""Reads input that is to be tagged a piece at a time, so that its size does not matter."""

import codecs
import contextlib
import gzip
import sys
import zlib
from collections.abc import Iterator
from dataclasses import replace
from io import BufferedIOBase
from pathlib import Path
from typing import cast

from tabs.data.corpus import MAX_FILE_BYTES, Findings, ReadOptions, Sentence
from tabs.data.formats import FORMATS, arrow, detect
from tabs.data.reading import check_lengths, files_in
from tabs.data.source import Source
from tabs.errors import InputError

_PIECE_BYTES = 2**18


def stream_sentences(name: str, options: ReadOptions, findings: Findings) -> Iterator[list[Sentence]]:
    options = replace(options, needs_tags=False)
    if arrow.is_dataset(name):
        yield arrow.read_dataset(name, options, findings)
        return
    for path in files_in(name, options, findings):
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
            zipped = file.peek(2).startswith(b"\x1f\x8b")  # type: ignore[union-attr]
            stream = gzip.GzipFile(fileobj=file) if zipped else cast(BufferedIOBase, file)
            try:
                yield from _pieces(stream, "<stdin>" if path == "-" else path, options, findings)
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise InputError(f"{path}: a damaged gzip file ({error})") from error


def _pieces(file: BufferedIOBase, name: str, options: ReadOptions, findings: Findings) -> Iterator[list[Sentence]]:
    data, line_offset = file.read(_PIECE_BYTES), 0
    if not data and not name.endswith(".ann"):
        return
    whole_lines = data if len(data) < _PIECE_BYTES else data[: data.rfind(b"\n") + 1]
    wide = b"\0" in data[:4096] or not whole_lines  # UTF-16, a binary format, or one enormous line
    ends_sentence = None
    if not wide:
        if options.format is None:
            options = replace(options, format=detect(Source(name, whole_lines, options, Findings())))
            if options.format in ("conll", "csv", "slashed", "rows"):
                findings.chose(f"read as {options.format}; for raw text, pass --format text")
        ends_sentence = _sentence_end(str(options.format), data)
    while True:
        if ends_sentence is None:
            data += file.read(MAX_FILE_BYTES)
        else:
            rest = [file.readline()]
            while rest[-1] and not (ends_sentence == "line" or (len(rest) > 1 and not rest[-1].strip())):
                rest.append(file.readline())
            data += b"".join(rest)
        source = Source(name, data, options, findings, line_offset)
        with source.showing_the_line():
            sentences = FORMATS[options.format or detect(source)].read(source)
        check_lengths(sentences)
        yield sentences
        if source.encoding not in ("utf-8", "binary"):
            options = replace(options, encoding=source.encoding)
        if source.columns is not None:  # a header, and the evidence for a choice, stand in the first piece
            options = replace(options, word_column=str(source.columns[0]), tag_column=None)
        data, line_offset = file.read(_PIECE_BYTES), line_offset + data.count(b"\n")
        if not data:
            return


def _sentence_end(format_name: str, opening: bytes) -> str | None:
    """Where a piece may end. None for what can only be read whole."""
    first_line = opening.removeprefix(codecs.BOM_UTF8).lstrip().split(b"\n", 1)[0].rstrip()
    if format_name == "json":
        return "line" if first_line.startswith(b"{") and first_line.endswith(b"}") else None
    if b"global.columns" in first_line:
        return None
    return {"text": "line", "slashed": "line", "conll": "blank line", "conllu": "blank line"}.get(format_name)
