"""Flags that several commands share, and the settings that they fill."""

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from tabs import keywords
from tabs.data.api import READING_KEYWORDS, announce, delimiter, read_options
from tabs.data.corpus import Corpus, Findings, ReadOptions, Sentence
from tabs.data.formats import FORMATS
from tabs.data.offsets import COUNTINGS
from tabs.data.reading import read_corpus
from tabs.data.schemes import PLAIN, SCHEMES
from tabs.data.splits import Splits, read_splits
from tabs.data.streaming import stream_sentences
from tabs.errors import InputError, harmless
from tabs.models.settings import BILSTM, BiLSTMSettings, ModelSettings
from tabs.selection.settings import TeacherSettings
from tabs.training.settings import CLOCKS, PRECISIONS, SCHEDULES, LossSettings, Recipe, TrainingSettings

if TYPE_CHECKING:
    from tabs.models.tagger import Tagger


def given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Flags are named after the keywords that they fill. One that was not given is left out."""
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name, None) is not None}


def reading(arguments: argparse.Namespace) -> ReadOptions:
    return read_options(given(arguments, [*READING_KEYWORDS, "needs_tags"]))


def is_first_process() -> bool:
    """Under torchrun, only one process speaks and writes."""
    return os.environ.get("RANK", "0") == "0"


def note(message: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stderr
    if is_first_process():
        try:
            print(harmless(message), file=stream, flush=True)
        except OSError:  # nobody reads the progress any more, or its disk is full, but the work goes on
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _as_flag_type(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def parsed(text: str) -> Any:
        try:
            return parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return parsed


duration = _as_flag_type(keywords.seconds)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading files (by default, told from their content)")
    group.add_argument("--tag-column", metavar="NAME|N", help="counted from 0 (default: entities, or else the last)")
    group.add_argument("--word-column", metavar="NAME|N")
    group.add_argument("--sentence-column", metavar="NAME|N", help="in a spreadsheet")
    group.add_argument("--format", choices=list(FORMATS))
    group.add_argument("--encoding", help="such as utf-8, utf-16, latin-1 or windows-1252")
    group.add_argument("--scheme", choices=[*SCHEMES, PLAIN], help="plain takes tags as they are, as for POS")
    group.add_argument("--offsets", choices=list(COUNTINGS), help="how a span's start and end are counted")
    group.add_argument("--delimiter", type=_as_flag_type(delimiter), help="tab, space or one character")
    group.add_argument("--comments", action=argparse.BooleanOptionalAction, help="whether # starts a comment line")
    group.add_argument("--spaced-words", action="store_true", help="a line's surplus columns belong to its word")


def add_cutting(parser: Any) -> None:
    parser.add_argument(
        "--no-cut",
        dest="cut",
        action="store_false",
        default=None,
        help="do not cut long items into sentences (training: up to 2,000 words)",
    )


def add_data_and_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--train", required=True, metavar="FILE", help="a file, a folder, or hf:NAME[:CONFIG]:SPLIT")
    parser.add_argument("--dev", metavar="FILE", help="default: a seeded tenth of the training data, by document")
    parser.add_argument("--test", metavar="FILE")
    parser.add_argument("--model", required=True, metavar="NAME|FOLDER|RUN|bilstm")
    parser.add_argument("--out", required=True, metavar="DIR")
    add_reading(parser)

    group = parser.add_argument_group("training")
    group.add_argument("--epochs", type=int, metavar="N", help="the most epochs (default: 10; auto may need fewer)")
    group.add_argument("--batch-size", type=int, metavar="N", help=f"default: {TrainingSettings.batch_size}")
    group.add_argument("--lr", type=float, metavar="X", help="default: by the model's kind and width")
    group.add_argument(
        "--classifier-lr", type=float, metavar="X", help="the last layer's (default: up to 10 times --lr)"
    )
    group.add_argument("--schedule", choices=SCHEDULES, help="default: held, which decays in the second half")
    group.add_argument("--beta2", type=float, metavar="X", help=f"Adam's (default: {TrainingSettings.beta2})")
    group.add_argument(
        "--fit-head",
        action=argparse.BooleanOptionalAction,
        help="first fit a new last layer to a pretrained encoder's features (default: yes)",
    )
    group.add_argument(
        "--new-classifier",
        action="store_true",
        default=None,
        help="if the data has new tags, start the last layer anew",
    )
    group.add_argument("--keep-best", action="store_true", help="write the epoch that is best on dev, not the last")
    group.add_argument("--patience", type=int, metavar="N", help="stop after so many epochs without a better dev score")
    group.add_argument(
        "--freeze", type=int, metavar="N", help="leave the embeddings and the lowest N layers as they are"
    )
    group.add_argument("--lora", type=int, metavar="RANK", help="train low-rank adapters, and merge them at the end")
    group.add_argument("--no-crop", dest="crop", action="store_false", help="train on whole doubted sentences")
    add_cutting(group)
    group.add_argument("--device", help="default: cuda if there is one, else cpu")
    group.add_argument("--precision", choices=PRECISIONS, help="auto: bf16 where the hardware has it")
    group.add_argument("--clock", choices=CLOCKS, help="cpu lets one-thread runs share a machine")

    group = parser.add_argument_group("head and loss (see docs/structured.md)")
    group.add_argument("--head", metavar="NAME", help="softmax, crf or autoregressive (default: RUN's, or softmax)")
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


def splits(arguments: argparse.Namespace, recipe: Recipe | None = None) -> Splits:
    """For a study, whose runs all hold out the same sentences."""
    from tabs.data.resumed_splits import dividing_for
    from tabs.models.history import load_history
    from tabs.training.study import settings_of

    model, _, settings = recipe or Recipe(ModelSettings(BILSTM))
    dividing = dividing_for(settings_of(Path(arguments.out)) if recipe else None)
    data = arguments.train, arguments.dev, arguments.test
    read = read_splits(*data, reading(arguments), 0, settings.cut, load_history(model.model), dividing)
    for part in read.corpora:
        announce(part)
    return read


def study_recipe(arguments: argparse.Namespace, policies: list[str]) -> Recipe:
    """What the runs of these policies have in common."""
    from tabs.training.recipe import RECIPE_KEYWORDS, check_policy_settings, recipe_from
    from tabs.training.study import settings_of

    stated = given(arguments, [name for name in RECIPE_KEYWORDS if name != "select"])
    check_policy_settings(stated, policies)
    return recipe_from(stated, settings_of(Path(arguments.out)))


def corpus(name: str, arguments: argparse.Namespace) -> Corpus:
    read = read_corpus(name, reading(arguments))
    announce(read)
    return read


def streamed(name: str, arguments: argparse.Namespace) -> Iterator[list[Sentence]]:
    findings = Findings()
    yield from stream_sentences(name, reading(arguments), findings)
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
