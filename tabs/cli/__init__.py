"""The `tabs` command. A module per command: `add_arguments` parses, `run` calls the library and prints."""

import argparse
import importlib
import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tabs.cli.flags import note
from tabs.errors import InputError, Interrupted

COMMANDS = {
    "demo": "time a Trainer script on a small real corpus, with and without speed_up",
    "train": "train a tagger",
    "compare": "find out whether selection helps on your data",
    "inspect": "show what is in a corpus",
    "convert": "rewrite a corpus as JSON Lines or CoNLL columns",
    "predict": "tag a file or raw text",
    "evaluate": "score predictions or a model",
    "audit": "list the sentences whose labels are most likely wrong",
    "rank": "order unlabelled text by what is most worth labelling",
    "export": "write a model for another runtime",
    "verify": "check every back end that this machine can run against the reference",
    "bench": "time the kernels beside their rivals, on your shape or your model",
}
BAD_INPUT = 2


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tabs", description="Teacher-aware Bayesian selection for token classifiers.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        # Commands import torch inside `run`, so that this stays quick.
        module = importlib.import_module(f"tabs.cli.{name}")
        # Without abbreviations, so that a new flag cannot break a script.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """Prints what tabs logs, and any warning, as plain lines."""
    log, handler = logging.getLogger("tabs"), _Notes()
    before = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(before[0])
        log.propagate = before[1]


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale; JSON may also bring lone surrogates
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with _logging_to_stderr():
            status = arguments.run(arguments) or 0
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except InputError as error:
        print(error, file=sys.stderr)
        return BAD_INPUT
    except OSError as error:
        print(f"{error.filename}: {error.strerror}" if error.filename else error, file=sys.stderr)
        return BAD_INPUT
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    return status
