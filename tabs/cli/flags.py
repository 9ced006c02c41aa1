"""Flags that several commands share, and the settings that they fill."""

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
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
CUTTING = {"--no-cut": "do not cut long items into sentences (training: up to 2,000 words)"}
JSON = {"--json": "print JSON in place of the table"}
_READING = {
    "--tag-column NAME|N": "the tags' column or field, counted from 0 (default: entities, or else the last)",
    "--word-column NAME|N": "the words' column or field",
    "--sentence-column NAME|N": "a spreadsheet's column of sentence ids",
    "--records PATH": "where JSON has its records, such as data.examples",
    "--span-fields START,END,LABEL": "the keys or places of a span's parts; or POSITIONS,LABEL",
    "--keep-unfinished": "also read an annotation tool's drafts and unconfirmed labels",
    "--spaced-words": "a line's surplus columns belong to its word",
    "--format": "the file's layout",
    "--encoding ENCODING": "the text's encoding, such as utf-8, utf-16, latin-1 or windows-1252",
    "--scheme": "how tags mark entities; plain takes tags as they are, as for POS",
    "--offsets": "how a span's start and end are counted",
}


def given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Flags are named after the keywords that they fill. One that was not given is left out."""
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name, None) is not None}


def reading(arguments: argparse.Namespace) -> ReadOptions:
    return read_options(given(arguments, [*READING_KEYWORDS, "needs_tags"]))


def is_first_process() -> bool:
    """Under torchrun, only the first process prints and writes."""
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


# A flag's value is parsed by the name that it has in the usage line. Any other name stands for text.
_VALUE_TYPES: dict[str, Callable[[str], Any]] = {
    "N": int,
    "RANK": int,
    "X": float,
    "SHARE": float,
    "RATE": float,
    "TIME": duration,
}


def add(group: Any, table: Mapping[str, str], **choices: Iterable[str]) -> None:
    """Adds flags from their usage, such as "--epochs N", and their help. Each is None unless it is given.

    One without a value takes one of the `choices` under its name, or else is a switch. --no-cut sets `cut` to False.
    """
    for usage, meaning in table.items():
        flag, _, value = usage.partition(" ")
        name = keyword_of(usage)
        if value:
            group.add_argument(flag, type=_VALUE_TYPES.get(value, str), metavar=value, help=meaning)
        elif name in choices:
            group.add_argument(flag, choices=list(choices[name]), help=meaning)
        else:
            group.add_argument(
                flag,
                dest=name.removeprefix("no_"),
                action="store_const",
                const=not name.startswith("no_"),
                help=meaning,
            )


def keyword_of(usage: str) -> str:
    return usage.split()[0].removeprefix("--").replace("-", "_")


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading files (by default, detected from their content)")
    add(group, _READING, format=FORMATS, scheme=[*SCHEMES, PLAIN], offsets=COUNTINGS)
    group.add_argument("--delimiter", type=_as_flag_type(delimiter), help="between columns: tab, space or a character")
    group.add_argument("--comments", action=argparse.BooleanOptionalAction, help="whether # starts a comment line")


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
