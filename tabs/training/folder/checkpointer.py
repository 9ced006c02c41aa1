"""Decides when to write a checkpoint: after each epoch, at intervals, and when a signal asks the run to stop."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tabs.errors import Interrupted
from tabs.migrations.checkpoints import upgraded
from tabs.training.folder import checkpoints
from tabs.training.loop import Pause
from tabs.training.settings import check_unchanged
from tabs.training.setup import Training
from tabs.training.step import epoch_loss

_STEPS_BETWEEN_POLLS = 8  # several processes must agree on when to save, and asking them makes the host wait
_log = logging.getLogger(__name__)


class Checkpointer:
    def __init__(self, training: Training, files: checkpoints.Checkpoints, interval: float) -> None:
        self._training, self._checkpoints, self._interval = training, files, interval
        self._saved_at, self._steps = time.monotonic(), 0
        self._stop_signal = 0  # its number, once one has come

    def resume(self) -> None:
        training, world = self._training, self._training.world
        # Only the first process needs access to the folder.
        state = world.from_first(self._checkpoints.load() if world.rank == 0 else None)
        if state is not None:
            check_unchanged(state["settings"], training.description, str(self._checkpoints.folder.parent))
            current = upgraded(state, training.tagger, training.sentences, training.recipe.model.model)
            checkpoints.restore(training, current)
            if current is not state:
                _log.warning("an earlier release began this run; it goes on under today's rules of training")
            steps = training.selection.progress.steps
            _log.info("resuming after step %d, from %s", steps, self._checkpoints.newest_whole)

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Inside, Ctrl-C and SIGTERM wait for the step to end and be saved. A second Ctrl-C ends the run at once."""
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        handlers = {number: signal.signal(number, self._ask_to_stop) for number in numbers}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def write(self, pause: Pause) -> None:
        """Writes a checkpoint if one is due. If a signal has come, it then raises `Interrupted`."""
        if pause.dev is not None:
            self._save_if(True)
            return
        self._steps += 1
        if self._training.world.size == 1 or self._steps % _STEPS_BETWEEN_POLLS == 0:
            self._save_if(time.monotonic() - self._saved_at >= self._interval)

    def _ask_to_stop(self, number: int, _: object) -> None:
        # Under torchrun one Ctrl-C arrives twice: from the terminal, and from torchrun.
        if self._stop_signal and number == signal.SIGINT and self._training.world.size == 1:
            raise KeyboardInterrupt
        self._stop_signal = number

    def _save_if(self, due: bool) -> None:
        training, stop = self._training, self._stop_signal
        if training.world.size > 1:
            due, stop = training.world.max(torch.tensor([due, stop])).tolist()
        if not (due or stop):
            return
        with training.selection.clock.paused():
            epoch_loss(training)  # raises rather than save a ruined model
            state, outcome = checkpoints.capture(training), "saved"
            try:
                if training.world.rank == 0:
                    self._checkpoints.save(state)
            except OSError as error:  # training on loses nothing, and the disk may have room again later
                outcome = "not saved"
                _log.warning("no checkpoint was written, and earlier ones stay as they are: %s", error)
            training.world.wait_for_all()  # torchrun kills the others as soon as one has left
        self._saved_at = time.monotonic()
        if stop:
            raise Interrupted(stop, f"stopped and {outcome}; to go on, give the same data and settings with --resume")
