"""tabs audit"""

import argparse
import math

from tabs.cli import flags, output
from tabs.data import schemes
from tabs.data.writers import Item
from tabs.errors import InputError
from tabs.reports import html


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model_and_file(parser)
    parser.add_argument("--top", type=flags.positive, metavar="N", help="list only the first N (default: all)")
    output.add_arguments(parser, [*output.IN_ORDER, "html"])


def run(arguments: argparse.Namespace) -> None:
    output.check(arguments)
    corpus = flags.corpus(arguments.file, arguments)

    from tabs.inference.audit import audit
    from tabs.models.records import MARGINS_FILE, load_record
    from tabs.models.tagger import model_folder

    tagger = flags.tagger(arguments)
    if tagger.has_entities == (corpus.scheme == schemes.PLAIN):
        raise InputError(f"{corpus.name} has {corpus.scheme} tags, which are not this model's kind; see --tag-column")
    listed = audit(tagger, load_record(model_folder(arguments.model), MARGINS_FILE), corpus.sentences)
    suspected, seen = sum(item["margin"] < 0 for item in listed), sum(item["seen_in_training"] for item in listed)
    flags.note(
        f"{suspected} of {len(listed)} sentences have a suspected label; {seen} were judged by what training saw"
    )
    if arguments.to == "html":
        shown = listed[: arguments.top or suspected]
        output.show(html.page("audit", "Labels that may be wrong", name=corpus.name, listed=shown))
    else:
        items = [
            Item(found["sentence"], corpus[found["sentence"]], found["suggested"], found, _score(found["margin"]))
            for found in listed[: arguments.top]
        ]
        output.write([items], arguments, tagger.has_entities)


def _score(margin: float) -> float:
    """The weakest label's probability against its rival."""
    return (1 + math.tanh(margin / 2)) / 2
