"""tabs predict"""

import argparse
from collections.abc import Iterator
from itertools import count

from tabs.cli import flags, output
from tabs.data.writers import Item


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model_and_file(parser)
    flags.add(parser, flags.CUTTING)
    output.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    output.check(arguments)

    from tabs.inference.predictor import predictions

    tagger, numbers = flags.tagger(arguments), count()

    def pieces() -> Iterator[list[Item]]:
        for sentences in flags.streamed(arguments.file, arguments):
            yield [
                Item(next(numbers), sentence, sentence.tags, result, min(result["confidences"], default=1.0))
                for sentence, result in predictions(tagger, sentences, cut=arguments.cut is not False)
            ]

    output.write(pieces(), arguments, tagger.has_entities)
