"""tabs train"""

import argparse
import sys
from pathlib import Path

from tabs.cli import flags, training_flags
from tabs.reports import text
from tabs.training.settings import LOGS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    training_flags.add_data_and_model(parser)
    parser.add_argument(
        "--select",
        metavar="POLICY",
        help="what to train on: auto (default), scanless, paper, none, random, topk or infobatch",
    )
    parser.add_argument(
        "--keep", type=float, metavar="SHARE", help="the share kept by random, topk and infobatch (default: 0.5)"
    )
    parser.add_argument("--budget", type=flags.duration, metavar="TIME", help="fit training into a time, such as 10m")
    parser.add_argument("--seed", type=int, metavar="N", help="of every random choice (default: 0)")
    parser.add_argument(
        "--checkpoint-every", type=flags.duration, metavar="TIME", help="besides each epoch's end (default: 5m)"
    )
    parser.add_argument("--log", choices=LOGS, help="write the curves into DIR/tensorboard")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--resume", action="store_true", help="go on with the run in --out, or start it")
    either.add_argument("--overwrite", action="store_true", help="replace the run in --out")


def run(arguments: argparse.Namespace) -> None:
    from tabs.models.hardware import torchrun_group
    from tabs.training.api import KEYWORDS, train
    from tabs.training.folder import RunFolder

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
