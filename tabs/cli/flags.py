"""Flags that several commands share, and the settings that they fill."""

import argparse
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

from tabs.data.corpus import Corpus, Findings, ReadOptions, Sentence
from tabs.data.formats import FORMATS
from tabs.data.reading import read_corpus
from tabs.data.schemes import PLAIN, SCHEMES
from tabs.data.splits import Splits, read_splits
from tabs.data.streaming import stream_sentences
from tabs.errors import InputError
from tabs.models.settings import BiLSTMSettings, ModelSettings
from tabs.selection.settings import TeacherSettings
from tabs.training.settings import LossSettings, TrainingSettings

if TYPE_CHECKING:
    from tabs.models.tagger import Tagger

Settings = TypeVar("Settings")


def settings(kind: type[Settings], arguments: argparse.Namespace, **others: Any) -> Settings:
    """Flags are named after the fields that they fill. One that was not given keeps the field's default."""
    given = {field.name: getattr(arguments, field.name, None) for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in given.items() if value is not None} | others)


def is_first_process() -> bool:
    """Under torchrun, only one process speaks and writes."""
    return os.environ.get("RANK", "0") == "0"


def note(message: str) -> None:
    if is_first_process():
        try:
            print(message, file=sys.stderr)
        except BrokenPipeError:  # nobody reads the progress any more, but the work goes on
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def announce(corpus: Corpus) -> None:
    for line in corpus.findings.lines():
        note(f"{corpus.name}: {line}")


def duration(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*)([smh]?)", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 90s, 10m or 1.5h")
    return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600}[match[2]]


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _delimiter(text: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(character) != 1 or character in '\r\n"':
        raise argparse.ArgumentTypeError(f"{text!r} is not tab, space or one character")
    return character


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading files (by default, told from their content)")
    group.add_argument("--tag-column", metavar="NAME|N", help="counted from 0 (default: the last with tags; UPOS)")
    group.add_argument("--word-column", metavar="NAME|N")
    group.add_argument("--sentence-column", metavar="NAME|N", help="in a spreadsheet")
    group.add_argument("--format", choices=list(FORMATS))
    group.add_argument("--encoding", help="such as utf-8, utf-16, latin-1 or windows-1252")
    group.add_argument("--scheme", choices=[*SCHEMES, PLAIN], help="plain takes tags as they are, as for POS")
    group.add_argument("--delimiter", type=_delimiter, help="tab, space or one character")
    group.add_argument("--comments", action=argparse.BooleanOptionalAction, help="whether # starts a comment line")
    group.add_argument("--spaced-words", action="store_true", help="a line's surplus columns belong to its word")


def add_data_and_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--train", required=True, metavar="FILE", help="a file, a folder, or hf:NAME[:CONFIG]:SPLIT")
    parser.add_argument("--dev", metavar="FILE", help="default: a seeded tenth of the training sentences")
    parser.add_argument("--test", metavar="FILE")
    parser.add_argument("--model", required=True, metavar="NAME|FOLDER|bilstm")
    parser.add_argument("--out", required=True, metavar="DIR")
    add_reading(parser)

    group = parser.add_argument_group("training")
    group.add_argument("--epochs", type=int, metavar="N", help="the most epochs (default: 10; auto may need fewer)")
    group.add_argument("--batch-size", type=int, metavar="N", help=f"default: {TrainingSettings.batch_size}")
    group.add_argument("--lr", type=float, metavar="X", help="default: by the model's kind and width")
    group.add_argument(
        "--classifier-lr", type=float, metavar="X", help="the last layer's (default: up to 10 times --lr)"
    )
    group.add_argument("--schedule", choices=["linear", "constant"], help="default: linear; constant is the paper's")
    group.add_argument("--no-crop", dest="crop", action="store_false", help="auto trains on whole sentences")
    group.add_argument("--device", help="default: cuda if there is one, else cpu")
    group.add_argument("--precision", choices=["auto", "fp32", "bf16"], help="auto: bf16 where the hardware has it")
    group.add_argument("--clock", choices=["wall", "cpu"], help="cpu lets one-thread runs share a machine")

    group = parser.add_argument_group("head and loss (see docs/structured.md)")
    group.add_argument("--head", metavar="NAME", help="softmax (default), crf or autoregressive")
    group.add_argument("--loss", metavar="NAME", help="default: the head's likelihood")
    group.add_argument(
        "--cost", metavar="NAME|FILE", help="hamming (default), zero-one, edit, span-f1 or a JSON matrix"
    )
    group.add_argument("--n-best", type=int, metavar="N", help=f"default: {LossSettings.n_best}")
    group.add_argument("--pretrain", type=float, metavar="SHARE", help="train this share by likelihood first")
    group.add_argument("--beam", type=int, metavar="N", help="default: 4; 1 is greedy")
    group.add_argument("--scheduled-sampling", type=float, metavar="RATE", help="reached at the end of the run")
    group.add_argument("--dynamic-oracle", action="store_true")

    group = parser.add_argument_group("teacher")
    _add_fields(
        group,
        TeacherSettings(),
        sampling=["weights", "logits"],
        backend=["auto", "reference", "torch", "cpu", "triton"],
    )
    _add_fields(parser.add_argument_group("bilstm (the defaults are the paper's)"), BiLSTMSettings())


def _add_fields(group: Any, defaults: Any, **choices: list[str]) -> None:
    for name, default in vars(defaults).items():
        metavar = {int: "N", float: "X"}.get(type(default))
        shown = f"{default:g}" if isinstance(default, float) else default
        flag = "--" + name.replace("_", "-")
        group.add_argument(
            flag, type=type(default), choices=choices.get(name), metavar=metavar, help=f"default: {shown}"
        )


def teacher_settings(arguments: argparse.Namespace, policies: list[str]) -> TeacherSettings:
    for name in ("initial_rho", "teacher_lr", "prior_pi", "prior_wide", "prior_narrow"):
        if getattr(arguments, name) is not None and "paper" not in policies:
            raise InputError(f"--{name.replace('_', '-')} needs --select paper: no other policy trains a teacher")
    return settings(TeacherSettings, arguments)


def model_settings(arguments: argparse.Namespace) -> ModelSettings:
    return settings(ModelSettings, arguments, bilstm=settings(BiLSTMSettings, arguments))


def training_settings(arguments: argparse.Namespace) -> TrainingSettings:
    return settings(TrainingSettings, arguments, objective=settings(LossSettings, arguments))


def corpus(name: str, arguments: argparse.Namespace) -> Corpus:
    read = read_corpus(name, settings(ReadOptions, arguments))
    announce(read)
    return read


def streamed(name: str, arguments: argparse.Namespace) -> Iterator[list[Sentence]]:
    findings = Findings()
    yield from stream_sentences(name, settings(ReadOptions, arguments), findings)
    for line in findings.lines():
        note(f"{name}: {line}")


def add_model_and_file(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run's folder, a saved model's folder or a name on the hub")
    parser.add_argument("file", metavar="FILE", help="- for standard input")
    parser.add_argument("--device", default="auto", help="default: cuda if there is one, else cpu")
    add_reading(parser)


def tagger(arguments: argparse.Namespace) -> "Tagger":
    from tabs.models.hardware import choose_device
    from tabs.models.tagger import Tagger

    device = choose_device(arguments.device)
    return Tagger.load(arguments.model).to(device)


def splits(arguments: argparse.Namespace, seed: int) -> Splits:
    read = read_splits(arguments.train, arguments.dev, arguments.test, settings(ReadOptions, arguments), seed)
    for part in read.corpora:
        announce(part)
    return read
