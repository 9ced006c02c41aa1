"""tabs train"""

import argparse
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from tabs.cli import flags
from tabs.data.splits import Splits
from tabs.models.settings import ModelSettings
from tabs.reports import text
from tabs.training.settings import SelectionSettings, TrainingSettings, check_unchanged, describe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_data_and_model(parser)
    parser.add_argument("--select", metavar="POLICY", help="auto (default), paper, none, random, topk or infobatch")
    parser.add_argument("--keep", type=float, metavar="SHARE", help="for random, topk and infobatch (default: 0.5)")
    parser.add_argument("--budget", type=flags.duration, metavar="TIME", help="fit training into a time, such as 10m")
    parser.add_argument("--seed", type=int, metavar="N", help="default: 0")
    parser.add_argument(
        "--checkpoint-every", type=flags.duration, default="5m", metavar="TIME", help="and each epoch (default: 5m)"
    )
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--resume", action="store_true", help="go on with the run in --out, or start it")
    either.add_argument("--overwrite", action="store_true", help="replace the run in --out")


def run(arguments: argparse.Namespace) -> None:
    model = flags.model_settings(arguments)
    selection = flags.settings(
        SelectionSettings, arguments, teacher=flags.teacher_settings(arguments, [arguments.select])
    )
    settings = flags.training_settings(arguments)
    splits = flags.splits(arguments, settings.seed)

    from tabs.models.hardware import torchrun_group

    with torchrun_group(settings.device):
        _train(arguments, splits, model, selection, settings)


def _train(
    arguments: argparse.Namespace,
    splits: Splits,
    model: ModelSettings,
    selection: SelectionSettings,
    settings: TrainingSettings,
) -> None:
    from tabs.selection.world import World
    from tabs.training.folder import RunFolder
    from tabs.training.keeper import Keeper
    from tabs.training.loop import Training

    folder, writes = RunFolder(Path(arguments.out)), flags.is_first_process()
    if finished := World.current().from_first(arguments.resume and writes and folder.finished_metrics()):
        check_unchanged(finished["settings"], describe(splits, model, selection, settings), str(folder.path))
        if writes:
            print(text.summary(finished), f"{folder.path} is already finished", sep="\n")
        return
    if writes:
        folder.check_free(arguments.resume, arguments.overwrite)
    training = Training(splits, model, selection, settings)
    keeper = Keeper(training, folder.checkpoints, arguments.checkpoint_every, flags.note)
    total, tags = len(splits.train.sentences), len(splits.labels())

    def on_epoch(epoch: dict[str, Any]) -> None:
        flags.note(text.epoch_line(epoch, total, splits.has_entities))
        keeper.after_epoch()

    with folder.claimed(arguments.resume, arguments.overwrite) if writes else nullcontext():
        if arguments.resume:
            keeper.resume()
        with keeper.catching_signals():
            flags.note(f"training on {total} sentences with {tags} tags; the vote runs on {training.backend}")
            metrics = training.run(on_epoch, keeper.before_step)
            teacher = training.selector.state_dict()["policy"]
            if writes:
                folder.finish(training, metrics, teacher)
                print(text.summary(metrics), f"wrote {folder.model}, {folder.metrics} and {folder.page}", sep="\n")
