"""The flags that `tabs train` and `tabs compare` share."""

import argparse
from pathlib import Path
from typing import Any

from tabs.cli.flags import DEVICE_HELP, add_cutting, add_reading, given, reading
from tabs.data.api import announce
from tabs.data.splits.division import Splits, read_splits
from tabs.models.settings import BILSTM, BiLSTMSettings, ModelSettings
from tabs.selection.settings import TeacherSettings
from tabs.training.settings import CLOCKS, PRECISIONS, SCHEDULES, LossSettings, Recipe, TrainingSettings

_MEANINGS = {
    "n_samples": "draws of the teacher's weights in a vote",
    "threshold": "the teacher is unsure if a smaller share of the draws agree",
    "sampling": "whether the vote draws weights, or each token's logits",
    "backend": "the kernel that votes",
    "initial_rho": "where the paper's teacher starts; a weight's deviation is softplus of it",
    "teacher_lr": "the learning rate of the paper's teacher",
    "prior_pi": "the weight of the wide normal in the teacher's prior",
    "prior_wide": "the wide normal's standard deviation",
    "prior_narrow": "the narrow normal's standard deviation",
    "embedding_size": "the width of a word's embedding",
    "hidden_size": "the width of each direction",
    "layers": "how many layers",
    "dropout": "the rate of dropout",
    "char_features": "outputs of a convolution over a word's characters; 0 has none",
}


def add_data_and_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--train", required=True, metavar="FILE", help="the training data: a file, a folder, or hf:NAME[:CONFIG]:SPLIT"
    )
    parser.add_argument("--dev", metavar="FILE", help="scored after each epoch (default: a tenth of the training data)")
    parser.add_argument("--test", metavar="FILE", help="scored once, at the end")
    parser.add_argument("--model", required=True, metavar="NAME|FOLDER|RUN|bilstm", help="the student to start from")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the results")
    add_reading(parser)

    group = parser.add_argument_group("training")
    group.add_argument("--epochs", type=int, metavar="N", help="the most epochs (default: 10)")
    group.add_argument(
        "--batch-size", type=int, metavar="N", help=f"sentences in a step (default: {TrainingSettings.batch_size})"
    )
    group.add_argument(
        "--lr", type=float, metavar="X", help="the peak learning rate (default: by the model's kind and width)"
    )
    group.add_argument(
        "--classifier-lr", type=float, metavar="X", help="the last layer's learning rate (default: up to 10 times --lr)"
    )
    group.add_argument(
        "--schedule", choices=SCHEDULES, help="of the learning rate (default: held, which decays in the second half)"
    )
    group.add_argument(
        "--beta2", type=float, metavar="X", help=f"Adam's second beta (default: {TrainingSettings.beta2})"
    )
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
    group.add_argument(
        "--no-crop", dest="crop", action="store_false", help="give every token of a sentence its exact gradient"
    )
    add_cutting(group)
    group.add_argument("--device", help=DEVICE_HELP)
    group.add_argument(
        "--precision", choices=PRECISIONS, help="of the forward pass; auto takes bf16 where the hardware has it"
    )
    group.add_argument(
        "--clock", choices=CLOCKS, help="which time is counted; cpu lets one-thread runs share a machine"
    )

    group = parser.add_argument_group("head and loss (see docs/structured.md)")
    group.add_argument("--head", metavar="NAME", help="softmax, crf or autoregressive (default: RUN's, or softmax)")
    group.add_argument("--loss", metavar="NAME", help="one of the head's losses (default: its likelihood)")
    group.add_argument(
        "--cost", metavar="NAME|FILE", help="of a mistake: hamming (default), zero-one, edit, span-f1 or a JSON matrix"
    )
    group.add_argument(
        "--n-best",
        type=int,
        metavar="N",
        help=f"tag sequences that a sequence loss compares (default: {LossSettings.n_best})",
    )
    group.add_argument("--pretrain", type=float, metavar="SHARE", help="train this share by likelihood first")
    group.add_argument("--beam", type=int, metavar="N", help="the autoregressive head's beam (default: 4; 1 is greedy)")
    group.add_argument(
        "--scheduled-sampling",
        type=float,
        metavar="RATE",
        help="how often the autoregressive head is fed its own tags, by the end",
    )
    group.add_argument("--dynamic-oracle", action="store_true", help="after a wrong tag, learn the best continuation")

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
            flag,
            type=type(default),
            choices=choices.get(name),
            metavar=metavar,
            help=f"{_MEANINGS[name]} (default: {shown})",
        )


def splits(arguments: argparse.Namespace, recipe: Recipe | None = None) -> Splits:
    """For a study, whose runs all hold out the same sentences."""
    from tabs.migrations.splits import dividing_for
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
