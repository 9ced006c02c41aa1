"""A run's curves, for TensorBoard."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tabs.errors import InputError
from tabs.reports.text import split_name
from tabs.training.loop import Pause
from tabs.training.setup import Training

_TAGS = {
    "train_loss": "train/epoch_loss",
    "dev_loss": "dev/loss",
    "dev_f1": "dev/f1",
    **{name: f"selection/{name}" for name in ("sentences", "unsure", "disagreeing", "revisited")},
}
_FLUSH_SECONDS = 10  # with the default of two minutes, a short run would show nothing until it ends
_log = logging.getLogger(__name__)


def writer_class() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise InputError("--log tensorboard needs tensorboard: install tabs with its tensorboard extra") from error
    return SummaryWriter


class TensorBoardLog:
    """A log that cannot be written is given up, and training goes on."""

    def __init__(self, folder: Path, training: Training) -> None:
        self._folder, self._training = folder, training
        self._writer: Any = None
        with self._or_given_up():
            first_step = training.selection.progress.steps + 1  # a resumed run hides what was logged from here on
            self._writer = writer_class()(str(folder), purge_step=first_step, flush_secs=_FLUSH_SECONDS)

    def write(self, pause: Pause) -> None:
        training, progress = self._training, self._training.selection.progress
        if self._writer is None or (pause.dev is None and pause.loss is None):
            return
        values = {"train/loss": pause.loss}
        if pause.dev is not None:
            scored = f"{split_name(training.splits.overlap())}/"
            values = {tag.replace("dev/", scored): training.epochs[-1][name] for name, tag in _TAGS.items()}
        values |= {"train/learning_rate": training.optimizer.rate, "train/seconds": progress.seconds}
        with self._or_given_up():
            for tag, value in values.items():
                self._writer.add_scalar(tag, value, progress.steps)

    def close(self) -> None:
        with self._or_given_up():
            if self._writer:
                self._writer.close()

    @contextmanager
    def _or_given_up(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._writer = None
            _log.warning("%s: cannot be written, so the curves end here (%s)", self._folder, error)
