"""From a name on the command line to a corpus."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tabs.data import schemes
from tabs.data.corpus import MAX_SENTENCE_WORDS, MAX_TAGS, Corpus, Findings, ReadOptions, Sentence, too_many_words
from tabs.data.files import raw_bytes
from tabs.data.files.source import Source
from tabs.data.formats import FORMATS, arrow, detect, is_companion
from tabs.data.tables import sanity_checks
from tabs.data.text.documents import number_documents
from tabs.errors import InputError

Held = dict[str, tuple[str, bytes]]  # the names and bytes of files that will be read again, as a pipe cannot be
ABOUT_THE_CORPUS = re.compile(r"(readme|licen[cs]e|copying|changelog|contributing)(\..*)?", re.IGNORECASE)


def read_corpus(
    name: str, options: ReadOptions | None = None, findings: Findings | None = None, held: Held | None = None
) -> Corpus:
    """Reads a file, a folder of files, standard input ("-") or a `datasets` data set."""
    options = options or ReadOptions()
    corpus = Corpus(name, [], "datasets", "utf-8", schemes.PLAIN, findings or Findings())
    with _without_cycle_collection():
        if arrow.is_dataset(name):
            corpus.sentences = arrow.read_dataset(name, options, corpus.findings)
        else:
            _read_files(corpus, options, held)
        return checked(corpus, options)


def checked(corpus: Corpus, options: ReadOptions) -> Corpus:
    """Holds new sentences to the limits, finds their scheme, and rewrites their entity tags as IOB2."""
    if not corpus.sentences:
        raise InputError("; ".join([f"{corpus.name}: no sentences", *corpus.findings.lines()]))
    check_lengths(corpus.sentences)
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
        raise InputError(f"{first.file}:{first.line}: {cause}")
    return corpus


def read_source(source: Source, is_guessed: bool) -> tuple[str, list[Sentence]]:
    """Its format and its sentences."""
    with source.showing_the_line():
        name = source.options.format or detect(source)
        sentences = FORMATS[name].read(source)
        if is_guessed:
            sanity_checks.check(name, sentences, source)
    return name, sentences


def check_lengths(sentences: list[Sentence]) -> None:
    for sentence in sentences:
        if len(sentence.tokens) > MAX_SENTENCE_WORDS:
            raise too_many_words(f"{sentence.file}:{sentence.line}")


def _read_files(corpus: Corpus, options: ReadOptions, held: Held | None) -> None:
    formats, encodings = {}, {}
    alike: dict[int, tuple[str, object]] = {}  # the first file of each width, and its columns
    for file in files_in(corpus.name, options, corpus.findings):
        content = (held or {}).get(file) or raw_bytes.content(file)
        source = Source(*(content if held is None else held.setdefault(file, content)), options, corpus.findings)
        name, sentences = read_source(source, options.format is None)
        first, columns = alike.setdefault(source.unnamed_columns, (file, source.columns))
        if source.unnamed_columns and columns != source.columns:
            cause = f"words and tags seem to be the columns {columns} in {first}, but {source.columns} in {file}"
            raise InputError(f"{corpus.name}: {cause}; name them with --word-column and --tag-column")
        if name in ("conll", "conllu"):
            number_documents(sentences, source.lines)
        if sentences:
            formats[name], encodings[source.encoding] = file, file
        else:
            source.count("file without sentences", 1)
        corpus.sentences += sentences
    if len(formats) > 1:
        examples = " and ".join(f"{file} is {name}" for name, file in formats.items())
        raise InputError(f"{corpus.name}: its files differ in format: {examples}; move some away, or pass --format")
    corpus.format, corpus.encoding = ", ".join(formats), ", ".join(encodings)


def files_in(name: str, options: ReadOptions, findings: Findings) -> Iterator[str]:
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
    """As `--to brat` numbered its documents."""
    return [re.sub(r"\d+", lambda number: number[0].zfill(20), part) for part in path.parts]


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Reading makes millions of lists and no cycles; the collector's passes over them would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
