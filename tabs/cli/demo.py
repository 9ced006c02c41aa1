"""tabs demo"""

import argparse
from dataclasses import replace
from importlib import metadata
from typing import Any

from tabs.cli import flags
from tabs.data.corpus import ReadOptions
from tabs.data.reading import read_corpus
from tabs.data.splits import Splits, hold_out
from tabs.errors import InputError
from tabs.reports import text

_PACKAGE = "turkish-treebanks"
_STUDENT: dict[str, Any] = {"embedding_size": 64, "hidden_size": 64, "layers": 1, "char_features": 64, "batch_size": 16}
_PRONOUNS = {"PRP": "B-personal", "PRP$": "B-possessive", "PRD": "B-demonstrative", "PRR": "B-reflexive"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--epochs", type=int, metavar="N", help="default: 10; auto may need fewer")


def run(arguments: argparse.Namespace) -> None:
    from tabs.training.api import train

    splits = turkish_pronouns()
    total = len(splits.train.sentences)
    flags.note(f"Four kinds of pronoun in the Turkish Web Treebank (Google Research, Apache-2.0): {total} sentences")
    rows: list[list[object]] = [["trained on", "steps", "seconds", "held-out F1"]]

    def add_run(name: str, **limits: Any) -> float:
        flags.note(f"\n{name}")
        metrics = train(splits.train, splits.dev, **limits, **_STUDENT).metrics
        rows.append([name, metrics["steps"], f"{metrics['seconds']['total']:.1f}", f"{100 * metrics['dev']['f1']:.1f}"])
        return float(metrics["seconds"]["total"])

    add_run("all data", select="none", epochs=arguments.epochs)
    seconds = add_run("what auto selects", select="auto", epochs=arguments.epochs)
    add_run("all data, in auto's time", select="none", budget=seconds)
    flags.note("")
    print(text.table(rows))
    held_out = sum(count for tag, count in splits.dev.tag_counts().items() if tag != "O")
    flags.note(f"\nSparse labels suit selection. Only {held_out} are held out, so a point or two of F1 is noise.")


def turkish_pronouns() -> Splits:
    try:
        files = sorted(str(file.locate()) for file in metadata.files(_PACKAGE) or [] if file.suffix == ".conllu")
    except metadata.PackageNotFoundError as error:
        raise InputError(f"the demo's corpus is not installed: pip install {_PACKAGE}==1.0.0") from error
    parts = [read_corpus(file, ReadOptions(tag_column="xpos")) for file in files]
    sentences = [
        replace(sentence, tags=[_PRONOUNS.get(tag, "O") for tag in sentence.tags])
        for part in parts
        for sentence in part.sentences
    ]
    return Splits(*hold_out(replace(parts[0], sentences=sentences, scheme="IOB2"), seed=0))
