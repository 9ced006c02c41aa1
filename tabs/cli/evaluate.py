"""tabs evaluate"""

import argparse
import json
from typing import Any

from tabs.cli import flags
from tabs.data import schemes
from tabs.data.corpus import Corpus, ReadOptions
from tabs.data.reading import read_corpus
from tabs.data.splits import count_unseen_tags
from tabs.errors import InputError
from tabs.reports import text

_WIDEST_GRID = 20  # tags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gold", required=True, metavar="FILE")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--pred", metavar="FILE")
    source.add_argument("--model", metavar="MODEL")
    parser.add_argument(
        "--mode", choices=["conlleval", "strict"], default="conlleval", help="strict drops ill-formed entities"
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--json", action="store_true")
    flags.add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    from tabs.reports import scores

    gold = flags.corpus(arguments.gold, arguments)
    predicted = _from_model(gold, arguments) if arguments.model else _from_file(arguments)
    _check_aligned(gold, predicted)
    entities, strict = gold.scheme != schemes.PLAIN, arguments.mode == "strict"
    # A file with few or broken entities can look like IO; the gold file's scheme is then the better guide.
    in_scheme = {id(gold): gold.scheme, id(predicted): gold.scheme if predicted.scheme == "IO" else predicted.scheme}
    wanted, given = (
        scores.items(
            [s.written_tags or s.tags for s in corpus.sentences], entities, in_scheme[id(corpus)] if strict else None
        )
        for corpus in (gold, predicted)
    )
    tags = [
        [(s.written_tags or s.tags) if in_scheme[id(corpus)] == "IOB2" else s.tags for s in corpus.sentences]
        for corpus in (gold, predicted)
    ]
    confusion: dict[str, dict[str, int]] = {}
    for (right, guess), count in sorted(scores.confusion(*tags).items()):
        confusion.setdefault(right, {})[guess] = count
    found = {
        **scores.score_items(wanted, given),
        "accuracy": scores.accuracy(*tags),
        "f1_interval": scores.f1_interval(wanted, given),
        "mode": arguments.mode,
        "confusion": confusion,
    }
    print(json.dumps(found, indent=1, ensure_ascii=False) if arguments.json else _as_text(found))


def _from_file(arguments: argparse.Namespace) -> Corpus:
    """The flags describe the gold file. Predictions may have its layout, or one of their own."""
    try:
        return flags.corpus(arguments.pred, arguments)
    except InputError as error:
        try:
            predicted = read_corpus(arguments.pred, ReadOptions(scheme=arguments.scheme))
        except InputError:
            raise error from None
    flags.note(f"{arguments.pred}: does not fit the flags for reading, so it was read without them")
    flags.announce(predicted)
    return predicted


def _from_model(gold: Corpus, arguments: argparse.Namespace) -> Corpus:
    from dataclasses import replace

    from tabs.inference.predictor import predict_sentences

    tagger, unseen = flags.tagger(arguments), Corpus(gold.name, gold.sentences, "", "", "")
    results = predict_sentences(tagger, gold.sentences)
    sentences = [
        replace(s, tags=result["tags"], written_tags=None) for s, result in zip(gold.sentences, results, strict=True)
    ]
    predicted = Corpus(arguments.model, sentences, "", "", schemes.PLAIN)
    if schemes.mark_spans(tagger.labels):
        known = "IOB2" if all(label[0] in "OBI" for label in tagger.labels) else None
        predicted.scheme = schemes.normalise(sentences, predicted.tag_counts(), known, predicted.findings)
    count_unseen_tags(unseen, {*tagger.labels, *predicted.tag_counts()})
    flags.announce(unseen)
    return predicted


def _check_aligned(gold: Corpus, predicted: Corpus) -> None:
    for ours, theirs in zip(gold.sentences, predicted.sentences, strict=False):
        if ours.tokens != theirs.tokens:
            raise InputError(
                f"{theirs.file}:{theirs.line}: this sentence's words differ from those at {ours.file}:{ours.line}"
            )
    if len(gold.sentences) != len(predicted.sentences):
        raise InputError(
            f"{predicted.name} has {len(predicted.sentences)} sentences, but {gold.name} has {len(gold.sentences)}"
        )
    if (gold.scheme == schemes.PLAIN) != (predicted.scheme == schemes.PLAIN):
        raise InputError(
            f"{gold.name} has {gold.scheme} tags, but {predicted.name} gives {predicted.scheme}; see --tag-column"
        )


def _as_text(found: dict[str, Any]) -> str:
    rows = [
        [kind, *(f"{100 * rates[key]:.2f}" for key in ("precision", "recall", "f1")), rates["support"]]
        for kind, rates in [*found["per_type"].items(), ("all", found)]
    ]
    low, high = (100 * edge for edge in found["f1_interval"])
    confusion = found["confusion"]
    tags = sorted({*confusion, *(guess for guesses in confusion.values() for guess in guesses)})
    grid = [
        ["gold \\ predicted", *tags],
        *([right, *(confusion[right].get(tag, ".") for tag in tags)] for right in confusion),
    ]
    if len(tags) > _WIDEST_GRID:
        mistakes: list[list[Any]] = [
            [f"{right} as {guess}", n] for right, row in confusion.items() for guess, n in row.items() if right != guess
        ]
        grid = [["commonest mistakes", "words"], *sorted(mistakes, key=lambda row: -row[1])[:_WIDEST_GRID]]
    return (
        f"{text.table([['type', 'precision', 'recall', 'F1', 'support'], *rows])}\n\n"
        f"F1 {100 * found['f1']:.2f} (95% interval {low:.2f} to {high:.2f}, {found['mode']}); "
        f"accuracy {100 * found['accuracy']:.2f}\n\n{text.table(grid)}"
    )
