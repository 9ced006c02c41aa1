"""tabs audit"""

import argparse
import sys

from tabs.cli import flags
from tabs.data import schemes
from tabs.data.writing import WRITERS
from tabs.errors import InputError
from tabs.reports.audit_page import audit_page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model_and_file(parser)
    parser.add_argument("--to", choices=["jsonl", "html"], default="jsonl")
    parser.add_argument(
        "--top", type=flags.positive, metavar="N", help="default: all in jsonl, the suspected ones in html"
    )


def run(arguments: argparse.Namespace) -> None:
    corpus = flags.corpus(arguments.file, arguments)

    from tabs.inference.audit import audit
    from tabs.models.tagger import model_folder

    tagger = flags.tagger(arguments)
    if schemes.mark_spans(tagger.labels) == (corpus.scheme == schemes.PLAIN):
        raise InputError(f"{corpus.name} has {corpus.scheme} tags, which are not this model's kind; see --tag-column")
    listed = audit(tagger, model_folder(arguments.model), corpus.sentences)
    suspected, seen = sum(item["margin"] < 0 for item in listed), sum(item["seen_in_training"] for item in listed)
    flags.note(
        f"{suspected} of {len(listed)} sentences have a suspected label; {seen} were judged by what training saw"
    )
    if arguments.to == "html":
        sys.stdout.write(audit_page(corpus.name, listed[: arguments.top or suspected]))
    else:
        sys.stdout.writelines(map(WRITERS["jsonl"], listed[: arguments.top]))
