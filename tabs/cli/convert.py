"""tabs convert"""

import argparse

from tabs.cli import flags, output
from tabs.data.schemes import PLAIN
from tabs.data.writers import Item


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    output.add_arguments(parser)
    flags.add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    output.check(arguments)
    corpus = flags.corpus(arguments.file, arguments)
    items = [Item(at, s, s.tags, {"tokens": s.tokens, "tags": s.tags}) for at, s in enumerate(corpus)]
    output.write([items], arguments, corpus.scheme != PLAIN)
