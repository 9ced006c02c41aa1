"""tabs train"""

import argparse
from pathlib import Path

from tabs.cli import flags
from tabs.reports import text
from tabs.selection.settings import TeacherSettings
from tabs.training.settings import SelectionSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_data_and_model(parser)
    parser.add_argument("--select", metavar="POLICY", help="auto (default), paper, none, random, topk or infobatch")
    parser.add_argument("--keep", type=float, metavar="SHARE", help="for random, topk and infobatch (default: 0.5)")
    parser.add_argument("--budget", type=flags.duration, metavar="TIME", help="fit training into a time, such as 10m")
    parser.add_argument("--seed", type=int, metavar="N", help="default: 0")
    parser.add_argument("--overwrite", action="store_true", help="replace the run in --out")


def run(arguments: argparse.Namespace) -> None:
    model = flags.model_settings(arguments)
    selection = flags.settings(SelectionSettings, arguments, teacher=flags.settings(TeacherSettings, arguments))
    settings = flags.training_settings(arguments)
    splits = flags.splits(arguments, settings.seed)

    from tabs.models.hardware import torchrun_group
    from tabs.training.folder import RunFolder
    from tabs.training.loop import Training

    with torchrun_group(settings.device):
        folder = RunFolder(Path(arguments.out))
        folder.check_free(arguments.overwrite)
        training = Training(splits, model, selection, settings)
        if flags.is_first_process():
            folder.create()
        total, tags = len(splits.train.sentences), len(splits.labels())
        flags.note(f"training on {total} sentences with {tags} tags; the vote runs on {training.backend}")
        metrics = training.run(lambda epoch: flags.note(text.epoch_line(epoch, total, splits.has_entities)))
        teacher = training.selector.state_dict()["policy"]
    if flags.is_first_process():
        folder.finish(training, metrics, teacher)
        print(text.summary(metrics))
        print(f"wrote {folder.model}, {folder.metrics} and {folder.page}")
