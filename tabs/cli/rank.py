"""tabs rank"""

import argparse
import sys

from tabs.cli import flags
from tabs.data.writing import WRITERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model_and_file(parser)
    parser.add_argument("--top", type=flags.positive, metavar="N", help="default: all")


def run(arguments: argparse.Namespace) -> None:
    sentences = [sentence for piece in flags.streamed(arguments.file, arguments) for sentence in piece]

    from tabs.inference.rank import rank
    from tabs.models.tagger import model_folder

    listed = rank(flags.tagger(arguments), model_folder(arguments.model), sentences)
    sys.stdout.writelines(map(WRITERS["jsonl"], listed[: arguments.top]))
