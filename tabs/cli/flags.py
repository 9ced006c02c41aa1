"""Flags that several commands share, and the settings that they fill."""

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TextIO

from tabs import keywords
from tabs.data.api import READING_KEYWORDS, announce, delimiter, read_options
from tabs.data.corpus import Corpus, Findings, ReadOptions, Sentence
from tabs.data.formats import FORMATS
from tabs.data.reading import read_corpus, stream_sentences
from tabs.data.schemes import PLAIN, SCHEMES
from tabs.data.text.char_spans import COUNTINGS
from tabs.errors import InputError, harmless

if TYPE_CHECKING:
    from tabs.models.tagger import Tagger

DEVICE_HELP = "where to compute (default: cuda if there is one, else cpu)"


def given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Flags are named after the keywords that they fill. One that was not given is left out."""
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name, None) is not None}


def reading(arguments: argparse.Namespace) -> ReadOptions:
    return read_options(given(arguments, [*READING_KEYWORDS, "needs_tags"]))


def is_first_process() -> bool:
    """Under torchrun, only one process speaks and writes."""
    return os.environ.get("RANK", "0") == "0"


def note(message: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stderr
    if is_first_process():
        try:
            print(harmless(message), file=stream, flush=True)
        except OSError:  # nobody reads the progress any more, or its disk is full, but the work goes on
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _as_flag_type(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def parsed(text: str) -> Any:
        try:
            return parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return parsed


duration = _as_flag_type(keywords.seconds)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading files (by default, told from their content)")
    group.add_argument(
        "--tag-column",
        metavar="NAME|N",
        help="the tags' column or field, counted from 0 (default: entities, or else the last)",
    )
    group.add_argument("--word-column", metavar="NAME|N", help="the words' column or field")
    group.add_argument("--sentence-column", metavar="NAME|N", help="a spreadsheet's column of sentence ids")
    group.add_argument("--records", metavar="PATH", help="where JSON has its records, such as data.examples")
    group.add_argument(
        "--span-fields", metavar="START,END,LABEL", help="the keys or places of a span's parts; or POSITIONS,LABEL"
    )
    group.add_argument(
        "--keep-unfinished", action="store_true", help="also read an annotation tool's drafts and unconfirmed labels"
    )
    group.add_argument("--format", choices=list(FORMATS), help="the file's layout")
    group.add_argument("--encoding", help="the text's encoding, such as utf-8, utf-16, latin-1 or windows-1252")
    group.add_argument(
        "--scheme", choices=[*SCHEMES, PLAIN], help="how tags mark entities; plain takes tags as they are, as for POS"
    )
    group.add_argument("--offsets", choices=list(COUNTINGS), help="how a span's start and end are counted")
    group.add_argument(
        "--delimiter", type=_as_flag_type(delimiter), help="between columns: tab, space or one character"
    )
    group.add_argument("--comments", action=argparse.BooleanOptionalAction, help="whether # starts a comment line")
    group.add_argument("--spaced-words", action="store_true", help="a line's surplus columns belong to its word")


def add_cutting(parser: Any) -> None:
    parser.add_argument(
        "--no-cut",
        dest="cut",
        action="store_false",
        default=None,
        help="do not cut long items into sentences (training: up to 2,000 words)",
    )


def corpus(name: str, arguments: argparse.Namespace) -> Corpus:
    read = read_corpus(name, reading(arguments))
    announce(read)
    return read


def streamed(name: str, arguments: argparse.Namespace) -> Iterator[list[Sentence]]:
    findings = Findings()
    yield from stream_sentences(name, reading(arguments), findings)
    for line in findings.lines():
        note(f"{name}: {line}")


def add_model_and_file(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run's folder, a saved model's folder or a name on the hub")
    parser.add_argument("file", metavar="FILE", help="- for standard input")
    parser.add_argument("--device", default="auto", help=DEVICE_HELP)
    add_reading(parser)


def tagger(arguments: argparse.Namespace) -> "Tagger":
    from tabs.models.hardware import choose_device
    from tabs.models.tagger import Tagger

    device = choose_device(arguments.device)
    return Tagger.load(arguments.model).to(device)
