"""tabs evaluate"""

import argparse
from typing import Any

from tabs.cli import flags
from tabs.data import schemes
from tabs.data.api import announce
from tabs.data.corpus import Corpus
from tabs.data.splits.division import count_unseen_tags
from tabs.data.writers import as_json
from tabs.errors import InputError
from tabs.reports import evaluation, text
from tabs.reports.columns import Columns, gold_in
from tabs.reports.pairing import aligned


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gold", metavar="FILE", help="the right tags; alone, a file that has the predictions too")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--pred", metavar="FILE", help="the predicted tags; alone, a file that has the right ones too")
    source.add_argument("--model", metavar="MODEL", help="predict with this model, in place of --pred")
    flags.add(parser, {"--pred-column NAME|N": "the predictions' column or field; --tag-column is the gold file's"})
    parser.add_argument(
        "--mode", choices=evaluation.MODES, default="conlleval", help="strict drops ill-formed entities"
    )
    parser.add_argument("--device", default="auto", help=flags.DEVICE_HELP)
    flags.add(parser, flags.JSON | flags.CUTTING)
    flags.add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    options = flags.reading(arguments)
    if arguments.gold is None and arguments.pred is None:
        raise InputError("give the right tags with --gold FILE")
    if arguments.model and arguments.pred_column:
        raise InputError("--pred-column is for a file of predictions, not for --model")
    if arguments.model:
        announce(gold := gold_in(Columns(arguments.gold, "gold", options)))
        predicted = _from_model(gold, arguments)
    else:
        first, second = (arguments.pred, None) if arguments.gold is None else (arguments.gold, arguments.pred)
        gold, predicted = evaluation.read_pair(first, second, options, arguments.pred_column)
    found = evaluation.compare(gold, predicted, arguments.mode)
    print(as_json(found, indent=1) if arguments.json else _as_text(found))


def _from_model(gold: Corpus, arguments: argparse.Namespace) -> Corpus:
    from tabs.inference.predictor import predictions

    tagger, unseen = flags.tagger(arguments), Corpus(gold.name, gold.sentences, "", "", "")
    sentences = [found.sentence for found in predictions(tagger, gold.sentences, arguments.cut is not False)]
    predicted = Corpus(arguments.model, sentences, "", "", schemes.PLAIN)
    if tagger.has_entities:
        known = "IOB2" if all(label[0] in "OBI" for label in tagger.labels) else None
        predicted.scheme = schemes.normalise(sentences, predicted.tag_counts(), known, predicted.findings)
    count_unseen_tags(unseen, {*tagger.labels, *predicted.tag_counts()})
    announce(unseen)
    return aligned(gold, predicted)


def _as_text(found: dict[str, Any]) -> str:
    rows = text.type_rows([*found["per_type"].items(), ("all", found)])
    low, high = (100 * edge for edge in found["f1_interval"])
    return (
        f"{text.table(rows)}\n\n"
        f"F1 {100 * found['f1']:.2f} (95% interval {low:.2f} to {high:.2f}, {found['mode']}); "
        f"accuracy {100 * found['accuracy']:.2f}\n\n{text.table(text.confusion_rows(found['confusion']))}"
    )
