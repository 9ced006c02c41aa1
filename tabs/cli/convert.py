"""tabs convert"""

import argparse
import sys

from tabs.cli import flags
from tabs.data.writing import WRITERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--to", choices=list(WRITERS), default="jsonl", help="entity tags come out in IOB2")
    flags.add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    sentences, write = flags.corpus(arguments.file, arguments).sentences, WRITERS[arguments.to]
    sys.stdout.writelines([write({"tokens": sentence.tokens, "tags": sentence.tags}) for sentence in sentences])
