"""The flags that say what to write, and the writing."""

import argparse
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from tabs.data.writers import WRITERS, Item, Output
from tabs.errors import InputError, harmless

IN_ORDER = ("jsonl", "label-studio", "doccano")  # the layouts that keep the order of a ranked list


def add_arguments(parser: argparse.ArgumentParser, choices: Sequence[str] = tuple(WRITERS)) -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--to", choices=list(choices), default="jsonl", help="the output's layout (default: jsonl)")
    if "brat" in choices:
        group.add_argument("--out", type=Path, metavar="DIR", help="for brat: a folder that is new or empty")
    group.add_argument("--from-name", metavar="NAME", help="Label Studio's Labels name (default: the file's, or label)")
    group.add_argument("--to-name", metavar="NAME", help="Label Studio's Text name (default: the file's, or text)")


def check(arguments: argparse.Namespace) -> None:
    """Call it before any work is done, so that a wrong flag fails at once."""
    folder = getattr(arguments, "out", None)
    if (arguments.to == "brat") != (folder is not None):
        raise InputError("--to brat and --out DIR go together; the other formats go to standard output")
    if folder is not None and (folder.is_file() or any(folder.glob("*"))):
        raise InputError(f"{folder} is not an empty folder; choose another --out")
    if (arguments.from_name or arguments.to_name) and arguments.to != "label-studio":
        raise InputError("--from-name and --to-name need --to label-studio")


def write(pieces: Iterable[list[Item]], arguments: argparse.Namespace, has_entities: bool) -> None:
    folder, is_predicted = getattr(arguments, "out", None), hasattr(arguments, "model")
    output = Output(has_entities, is_predicted, folder, arguments.from_name, arguments.to_name)
    for text in WRITERS[arguments.to](pieces, output):
        show(text)


def show(text: str) -> None:
    """Control characters are escaped for a terminal, but not for a file or a pipe."""
    sys.stdout.write(harmless(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()
