"""The flags that `tabs train` and `tabs compare` share."""

import argparse
from pathlib import Path

from tabs.cli import flags
from tabs.data.api import announce
from tabs.data.splits.division import Splits, read_splits
from tabs.models.settings import BILSTM, BiLSTMSettings, ModelSettings
from tabs.selection.settings import TeacherSettings
from tabs.training.settings import CLOCKS, PRECISIONS, SCHEDULES, LossSettings, Recipe, TrainingSettings

_TRAINING = {
    "--epochs N": "the most epochs (default: 10)",
    "--batch-size N": f"sentences in a step (default: {TrainingSettings.batch_size})",
    "--lr X": "the peak learning rate (default: by the model's kind and width)",
    "--classifier-lr X": "the last layer's learning rate (default: up to 10 times --lr)",
    "--schedule": "the learning rate's schedule (default: held, which decays in the second half)",
    "--beta2 X": f"Adam's second beta (default: {TrainingSettings.beta2})",
    "--new-classifier": "if the data has new tags, start the last layer anew",
    "--keep-best": "write the epoch that is best on dev, not the last",
    "--patience N": "stop after N epochs without a better dev score",
    "--freeze N": "leave the embeddings and the lowest N layers as they are",
    "--lora RANK": "train low-rank adapters, and merge them at the end",
    "--no-crop": "give every token of a sentence its exact gradient",
    **flags.CUTTING,
    "--device DEVICE": flags.DEVICE_HELP,
    "--precision": "the forward pass's precision; auto takes bf16 where the hardware has it",
    "--clock": "which time is counted; cpu lets one-thread runs share a machine",
}
_HEAD_AND_LOSS = {
    "--head NAME": "softmax, crf or autoregressive (default: RUN's, or softmax)",
    "--loss NAME": "one of the head's losses (default: its likelihood)",
    "--cost NAME|FILE": "what a mistake costs: hamming (default), zero-one, edit, span-f1 or a JSON matrix",
    "--n-best N": f"tag sequences that a sequence loss compares (default: {LossSettings.n_best})",
    "--pretrain SHARE": "train this share of the run by likelihood first",
    "--beam N": "the autoregressive head's beam (default: 4; 1 is greedy)",
    "--scheduled-sampling RATE": "how often the autoregressive head is fed its own tags, by the end",
    "--dynamic-oracle": "after a wrong tag, learn the best continuation",
}
_TEACHER = {
    "--n-samples N": "draws of the teacher's weights in a vote",
    "--threshold X": "the teacher is unsure if a smaller share of the draws agree",
    "--sampling": "whether the vote draws weights, or each token's logits",
    "--backend": "the kernel that votes",
    "--initial-rho X": "where the paper's teacher starts; a weight's deviation is softplus of it",
    "--teacher-lr X": "the learning rate of the paper's teacher",
    "--prior-pi X": "the weight of the wide normal in the teacher's prior",
    "--prior-wide X": "the wide normal's standard deviation",
    "--prior-narrow X": "the narrow normal's standard deviation",
}
_BILSTM = {
    "--embedding-size N": "the width of a word's embedding",
    "--hidden-size N": "the width of each direction",
    "--layers N": "how many layers",
    "--dropout X": "the rate of dropout",
    "--char-features N": "outputs of a convolution over a word's characters; 0 has none",
}
KEEP = {"--keep SHARE": "the share kept by random, topk and infobatch (default: 0.5)"}


def add_data_and_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--train", required=True, metavar="FILE", help="the training data: a file, a folder, or hf:NAME[:CONFIG]:SPLIT"
    )
    parser.add_argument("--dev", metavar="FILE", help="scored after each epoch (default: a tenth of the training data)")
    parser.add_argument("--test", metavar="FILE", help="scored once, at the end")
    parser.add_argument("--model", required=True, metavar="NAME|FOLDER|RUN|bilstm", help="the student to start from")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the results")
    flags.add_reading(parser)

    group = parser.add_argument_group("training")
    flags.add(group, _TRAINING, schedule=SCHEDULES, precision=PRECISIONS, clock=CLOCKS)
    group.add_argument(
        "--fit-head",
        action=argparse.BooleanOptionalAction,
        help="first fit a new last layer to a pretrained encoder's features (default: yes)",
    )
    flags.add(parser.add_argument_group("head and loss (see docs/structured.md)"), _HEAD_AND_LOSS)
    group, backends = parser.add_argument_group("teacher"), ["auto", "reference", "torch", "cpu", "triton"]
    flags.add(group, _with_defaults(_TEACHER, TeacherSettings), sampling=["weights", "logits"], backend=backends)
    group = parser.add_argument_group("bilstm (the defaults are the paper's)")
    flags.add(group, _with_defaults(_BILSTM, BiLSTMSettings))


def _with_defaults(table: dict[str, str], settings: type) -> dict[str, str]:
    described = {}
    for usage, meaning in table.items():
        default = getattr(settings, flags.keyword_of(usage))
        described[usage] = f"{meaning} (default: {default:{'g' if isinstance(default, float) else ''}})"
    return described


def splits(arguments: argparse.Namespace, recipe: Recipe | None = None) -> Splits:
    """The data of a study. It is divided once, so that all runs hold out the same sentences."""
    from tabs.migrations.splits import dividing_for
    from tabs.models.records import load_history
    from tabs.training.study import settings_of

    model, _, settings = recipe or Recipe(ModelSettings(BILSTM))
    dividing = dividing_for(settings_of(Path(arguments.out)) if recipe else None)
    data = arguments.train, arguments.dev, arguments.test
    read = read_splits(*data, flags.reading(arguments), 0, settings.cut, load_history(model.model), dividing)
    for part in read.corpora:
        announce(part)
    return read


def study_recipe(arguments: argparse.Namespace, policies: list[str]) -> Recipe:
    """The settings that the runs of these policies share."""
    from tabs.training.recipe import RECIPE_KEYWORDS, check_policy_settings, recipe_from
    from tabs.training.study import settings_of

    stated = flags.given(arguments, [name for name in RECIPE_KEYWORDS if name != "select"])
    check_policy_settings(stated, policies)
    return recipe_from(stated, settings_of(Path(arguments.out)))
