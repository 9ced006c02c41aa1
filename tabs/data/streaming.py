"""Reads input that is to be tagged a piece at a time, so that its size does not matter."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import replace

from tabs.data.corpus import MAX_SENTENCE_WORDS, Findings, ReadOptions, Sentence
from tabs.data.files.raw_bytes import Intake, opened
from tabs.data.files.source import Source
from tabs.data.formats import arrow, detect
from tabs.data.reading import check_lengths, files_in, read_source
from tabs.errors import InputError

_PIECE_BYTES = 2**18
_ONE_WORD = re.compile(rb'"(word|token|form)s?":\s*"[^ "]*"', re.IGNORECASE)  # its sentence goes on in the next line
_LIKE_PROSE = ("conll", "csv", "slashed", "rows")


def stream_sentences(name: str, options: ReadOptions, findings: Findings) -> Iterator[list[Sentence]]:
    options = replace(options, needs_tags=False)
    if arrow.is_dataset(name):
        yield arrow.read_dataset(name, options, findings)
        return
    for path in files_in(name, options, findings):
        with opened(path) as file:
            yield from _pieces(file, options, findings)


def _pieces(file: Intake, options: ReadOptions, findings: Findings) -> Iterator[list[Sentence]]:
    name, data, line_offset = file.name, file.block(_PIECE_BYTES), 0
    if not data and not name.endswith(".ann"):
        return
    whole_lines = data if len(data) < _PIECE_BYTES else data[: data.rfind(b"\n") + 1]
    wide = b"\0" in data[:4096] or not whole_lines  # UTF-16, a binary format, or one enormous line
    is_guessed = options.format is None
    if is_guessed and not wide:
        options = replace(options, format=detect(Source(name, whole_lines, options, Findings())))
        if options.format in _LIKE_PROSE:
            findings.chose(f"read as {options.format}; for raw text, pass --format text")
    ends_sentence = None if wide else _sentence_end(str(options.format), data)
    while True:
        data = file.whole(data) if ends_sentence is None else data + _rest_of_sentence(file, ends_sentence)
        source = Source(name, data, options, findings, line_offset)
        try:
            _, sentences = read_source(source, is_guessed and not line_offset)
        except InputError as error:
            if is_guessed and not line_offset and options.format in (*_LIKE_PROSE, "brackets", "text"):
                cause, *line = str(error).partition("\n")
                raise InputError(f"{cause}. If it is raw text, pass --format text{''.join(line)}") from error
            raise
        check_lengths(sentences)
        yield sentences
        if source.encoding not in ("utf-8", "binary"):
            options = replace(options, encoding=source.encoding)
        if source.columns is not None:  # a header, and the evidence for a choice, stand in the first piece
            options = replace(options, word_column=str(source.columns[0]), tag_column=None)
        data, line_offset = file.block(_PIECE_BYTES), line_offset + data.count(b"\n")
        if not data:
            return


def _rest_of_sentence(file: Intake, ends_sentence: str) -> bytes:
    """It stops far past the limit on words, where the reader is sure to refuse the sentence."""
    rest = [file.line()]
    while rest[-1] and ends_sentence != "line" and (len(rest) == 1 or rest[-1].strip()):
        rest.append(file.line() if len(rest) < 4 * MAX_SENTENCE_WORDS else b"")
    return b"".join(rest)


def _sentence_end(format_name: str, opening: bytes) -> str | None:
    """Where a piece may end. None for what can only be read whole."""
    first_line = opening.removeprefix(codecs.BOM_UTF8).lstrip().split(b"\n", 1)[0].rstrip()
    if format_name == "json":
        is_record = first_line.startswith(b"{") and first_line.endswith(b"}")
        return "line" if is_record and not _ONE_WORD.search(first_line) else None
    if b"global.columns" in first_line:
        return None
    if format_name == "slashed" and len(first_line.split()) == 1:
        return "blank line"
    return {"text": "line", "slashed": "line", "conll": "blank line", "conllu": "blank line"}.get(format_name)
