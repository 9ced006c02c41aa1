"""tabs train"""

import argparse
import sys
from pathlib import Path

from tabs.cli import flags, training_flags
from tabs.reports import text
from tabs.training.settings import LOGS

_ONE_RUN = {
    "--select POLICY": "what to train on: auto (default), scanless, paper, none, random, topk or infobatch",
    **training_flags.KEEP,
    "--budget TIME": "fit training into a time, such as 10m",
    "--seed N": "the seed of every random choice (default: 0)",
    "--checkpoint-every TIME": "how often to save, besides after each epoch (default: 5m)",
    "--log": "write the curves into DIR/tensorboard",
}
_IF_TAKEN = {"--resume": "go on with the run in --out, or start it", "--overwrite": "replace the run in --out"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    training_flags.add_data_and_model(parser)
    flags.add(parser, _ONE_RUN, log=LOGS)
    flags.add(parser.add_mutually_exclusive_group(), _IF_TAKEN)


def run(arguments: argparse.Namespace) -> None:
    from tabs.models.hardware import torchrun_group
    from tabs.training.api import KEYWORDS, train
    from tabs.training.folder.run_folder import RunFolder

    folder = RunFolder(Path(arguments.out))
    was_finished = arguments.resume and flags.is_first_process() and folder.finished_metrics()
    with torchrun_group(arguments.device or "auto"):
        done = train(
            arguments.train, arguments.dev, arguments.test, out=folder.path, **flags.given(arguments, KEYWORDS)
        )
    if flags.is_first_process():
        wrote = f"wrote {folder.model}, {folder.metrics} and {folder.page}"
        flags.note(text.summary(done.metrics), sys.stdout)
        flags.note(f"{folder.path} is already finished" if was_finished else wrote, sys.stdout)
