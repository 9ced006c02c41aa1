"""tabs rank"""

import argparse

from tabs.cli import flags, output
from tabs.data.writers import Item


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model_and_file(parser)
    parser.add_argument("--top", type=flags.positive, metavar="N", help="list only the first N (default: all)")
    output.add_arguments(parser, output.IN_ORDER)


def run(arguments: argparse.Namespace) -> None:
    output.check(arguments)
    sentences = [sentence for piece in flags.streamed(arguments.file, arguments) for sentence in piece]

    from tabs.inference.rank import rank
    from tabs.models.tagger import model_folder

    tagger = flags.tagger(arguments)
    listed = rank(tagger, model_folder(arguments.model), sentences)[: arguments.top]
    items = [
        Item(found["sentence"], sentence, sentence.tags, found, 1 / (1 + found["doubt"])) for sentence, found in listed
    ]
    output.write([items], arguments, tagger.has_entities)
