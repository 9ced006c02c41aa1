"""From the name of a file or folder to its sentences: all at once, or a piece at a time."""

import codecs
import gc
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tabs.data import schemes
from tabs.data.corpus import MAX_SENTENCE_WORDS, MAX_TAGS, Corpus, Findings, ReadOptions, Sentence, too_many_words
from tabs.data.formats import FORMATS, arrow, detect, is_companion
from tabs.data.source import Intake, Source, content, opened
from tabs.data.tables import sanity_checks
from tabs.errors import InputError

Held = dict[str, tuple[str, bytes]]  # keeps files that will be read again, since a pipe can be read only once
ABOUT_THE_CORPUS = re.compile(r"(readme|licen[cs]e|copying|changelog|contributing)(\..*)?", re.IGNORECASE)
_ONE_WORD = re.compile(rb'"(word|token|form)s?":\s*"[^ "]*"', re.IGNORECASE)  # a record of one word
_NEW_DOCUMENT = re.compile(r"-DOCSTART-|# *(newdoc\b|begin document)")
_LIKE_PROSE = ("conll", "csv", "slashed", "rows")


def read_corpus(
    name: str, options: ReadOptions | None = None, findings: Findings | None = None, held: Held | None = None
) -> Corpus:
    """Reads a file, a folder of files, standard input ("-") or a `datasets` data set."""
    options = options or ReadOptions()
    corpus = Corpus(name, [], "datasets", "utf-8", schemes.PLAIN, findings or Findings())
    was_collecting = gc.isenabled()
    gc.disable()  # reading makes millions of lists and no cycles; the collector's passes would double its time
    try:
        if arrow.is_dataset(name):
            corpus.sentences = arrow.read_dataset(name, options, corpus.findings)
        else:
            _read_files(corpus, options, held)
        return checked(corpus, options)
    finally:
        if was_collecting:
            gc.enable()


def checked(corpus: Corpus, options: ReadOptions) -> Corpus:
    """Checks newly read sentences against the limits, finds their scheme, and rewrites their entity tags as IOB2."""
    if not corpus.sentences:
        raise InputError("; ".join([f"{corpus.name}: no sentences", *corpus.findings.lines()]))
    _check_lengths(corpus.sentences)
    counts = corpus.tag_counts()
    if set(counts) == {"O"} and any(name.endswith("left out") for name in corpus.findings.problems):
        cause = f"{corpus.name}: no label in it is a span of text with a type (--tag-column names a layer)"
        raise InputError("; ".join([cause, *corpus.findings.lines()]))
    if options.scheme != schemes.PLAIN and (changes := schemes.respellings(counts, options.scheme)):
        for sentence in corpus.sentences:
            sentence.tags = [changes.get(tag, tag) for tag in sentence.tags]
        shown = ", ".join(f"{tag!r} as {usual!r}" for tag, usual in list(changes.items())[:3])
        corpus.findings.chose(f"read the tags {shown}{' and so on' * (len(changes) > 3)} (--scheme plain keeps them)")
        counts = corpus.tag_counts()
    if len(counts) > MAX_TAGS:
        raise InputError(f"{corpus.name}: more than {MAX_TAGS:,} different tags; is --tag-column right?")
    scheme = options.scheme
    if scheme is None and schemes.are_bare_types(counts):
        cause = "the tags have no prefixes but are mostly O, so they are read as entities"
        corpus.findings.chose(f"{cause}; pass --scheme IO to say so, or --scheme plain to keep them")
        scheme = "IO"
    corpus.scheme = schemes.normalise(corpus.sentences, counts, scheme, corpus.findings)
    if corpus.scheme == schemes.PLAIN and options.scheme is None and (spaced := [tag for tag in counts if " " in tag]):
        first = next(sentence for sentence in corpus.sentences if spaced[0] in sentence.tags)
        cause = f"the tag {spaced[0]!r} holds a space; is there a row for each word? If so, pass --scheme plain"
        raise InputError(f"{first.place}: {cause}")
    return corpus


def _read_source(source: Source, is_guessed: bool) -> tuple[str, list[Sentence]]:
    with source.showing_the_line():
        name = source.options.format or detect(source)
        sentences = FORMATS[name].read(source)
        if is_guessed:
            sanity_checks.check(name, sentences, source)
    return name, sentences


def _check_lengths(sentences: list[Sentence]) -> None:
    for sentence in sentences:
        if len(sentence.tokens) > MAX_SENTENCE_WORDS:
            raise too_many_words(sentence.place)


def _read_files(corpus: Corpus, options: ReadOptions, held: Held | None) -> None:
    formats, encodings = {}, {}
    alike: dict[int, tuple[str, object]] = {}  # for each number of columns, the first such file and its choice
    for file in _files_in(corpus.name, options, corpus.findings):
        found = (held or {}).get(file) or content(file)
        source = Source(*(found if held is None else held.setdefault(file, found)), options, corpus.findings)
        name, sentences = _read_source(source, options.format is None)
        first, columns = alike.setdefault(source.unnamed_columns, (file, source.columns))
        if source.unnamed_columns and columns != source.columns:
            cause = f"words and tags seem to be the columns {columns} in {first}, but {source.columns} in {file}"
            raise InputError(f"{corpus.name}: {cause}; name them with --word-column and --tag-column")
        if name in ("conll", "conllu"):
            starts = [at for at, line in enumerate(source.lines, 1) if line[:1] in "-#" and _NEW_DOCUMENT.match(line)]
            for sentence in sentences:
                sentence.document = bisect_right(starts, sentence.line)
        if sentences:
            formats[name], encodings[source.encoding] = file, file
        else:
            source.count("file without sentences", 1)
        corpus.sentences += sentences
    if len(formats) > 1:
        examples = " and ".join(f"{file} is {name}" for name, file in formats.items())
        raise InputError(f"{corpus.name}: its files differ in format: {examples}; move some away, or pass --format")
    corpus.format, corpus.encoding = ", ".join(formats), ", ".join(encodings)


def _files_in(name: str, options: ReadOptions, findings: Findings) -> Iterator[str]:
    folder = Path(name)
    if name == "-" or not folder.is_dir():
        yield name
        return
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    is_brat = any(path.suffix == ".ann" for path in paths) and options.format in (None, "brat")
    for path in sorted(paths, key=_numbers_in_order) if is_brat else paths:
        hidden = any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
        if hidden or ABOUT_THE_CORPUS.fullmatch(path.name):
            findings.count("hidden file, README or licence, skipped", str(path))
        elif is_companion(path, options.format):
            continue
        elif is_brat and options.needs_tags and path.suffix == ".txt":
            findings.count("text without an .ann file, skipped", str(path))
        else:
            yield str(path)


def _numbers_in_order(path: Path) -> list[str]:
    """A key that sorts 2.ann before 10.ann, the order in which `--to brat` wrote them."""
    return [re.sub(r"\d+", lambda number: number[0].zfill(20), part) for part in path.parts]


def stream_sentences(
    name: str, options: ReadOptions, findings: Findings, piece_bytes: int = 2**18
) -> Iterator[list[Sentence]]:
    """Reads input that is to be tagged a piece at a time, so that its size does not matter."""
    options = replace(options, needs_tags=False)
    if arrow.is_dataset(name):
        yield arrow.read_dataset(name, options, findings)
        return
    for path in _files_in(name, options, findings):
        with opened(path) as file:
            yield from _pieces(file, options, findings, piece_bytes)


def _pieces(file: Intake, options: ReadOptions, findings: Findings, size: int) -> Iterator[list[Sentence]]:
    name, data, line_offset = file.name, file.block(size), 0
    if not data and not name.endswith(".ann"):
        return
    whole_lines = data if len(data) < size else data[: data.rfind(b"\n") + 1]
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
            _, sentences = _read_source(source, is_guessed and not line_offset)
        except InputError as error:
            if is_guessed and not line_offset and options.format in (*_LIKE_PROSE, "brackets", "text"):
                cause, *line = str(error).partition("\n")
                raise InputError(f"{cause}. If it is raw text, pass --format text{''.join(line)}") from error
            raise
        _check_lengths(sentences)
        yield sentences
        if source.encoding not in ("utf-8", "binary"):
            options = replace(options, encoding=source.encoding)
        if source.columns is not None:  # later pieces have no header, so they use the first piece's column
            options = replace(options, word_column=str(source.columns[0]), tag_column=None)
        data, line_offset = file.block(size), line_offset + data.count(b"\n")
        if not data:
            return


def _rest_of_sentence(file: Intake, ends_sentence: str) -> bytes:
    """In an endless sentence, it stops so far past the limit on words that the reader is sure to refuse it."""
    rest = [file.rest_of_line()]
    while rest[-1] and ends_sentence != "line" and (len(rest) == 1 or rest[-1].strip()):
        rest.append(file.rest_of_line() if len(rest) < 4 * MAX_SENTENCE_WORDS else b"")
    return b"".join(rest)


def _sentence_end(format_name: str, opening: bytes) -> str | None:
    """After what a piece of this format may end. None if the file can only be read whole."""
    first_line = opening.removeprefix(codecs.BOM_UTF8).lstrip().split(b"\n", 1)[0].rstrip()
    if format_name == "json":
        is_record = first_line.startswith(b"{") and first_line.endswith(b"}")
        return "line" if is_record and not _ONE_WORD.search(first_line) else None
    if b"global.columns" in first_line:
        return None
    if format_name == "slashed" and len(first_line.split()) == 1:
        return "blank line"
    return {"text": "line", "slashed": "line", "conll": "blank line", "conllu": "blank line"}.get(format_name)
