"""tabs predict"""

import argparse
import sys

from tabs.cli import flags
from tabs.data.writing import WRITERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model_and_file(parser)
    parser.add_argument("--to", choices=list(WRITERS), default="jsonl")


def run(arguments: argparse.Namespace) -> None:
    from tabs.inference.predictor import predict_sentences

    tagger = flags.tagger(arguments)
    for sentences in flags.streamed(arguments.file, arguments):
        sys.stdout.writelines(map(WRITERS[arguments.to], predict_sentences(tagger, sentences)))
        sys.stdout.flush()
