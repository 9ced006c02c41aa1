"""Keeps a run's work safe: a checkpoint after each epoch, after so much time, and when a signal asks it to stop."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from tabs.errors import Interrupted
from tabs.training import snapshot
from tabs.training.checkpoints import Checkpoints
from tabs.training.loop import Training
from tabs.training.settings import check_unchanged

_STEPS_BETWEEN_POLLS = 8  # with several processes, where agreeing on a pause makes the host wait


class Keeper:
    def __init__(
        self, training: Training, checkpoints: Checkpoints, interval: float, announce: Callable[[str], None]
    ) -> None:
        self._training, self._checkpoints, self._interval, self._announce = training, checkpoints, interval, announce
        self._saved_at, self._signal, self._steps = time.monotonic(), 0, 0

    def resume(self) -> None:
        training, world = self._training, self._training.world
        # Only the first process has to see the folder.
        state = world.from_first(self._checkpoints.load(self._announce) if world.rank == 0 else None)
        if state is not None:
            check_unchanged(state["settings"], training.description, str(self._checkpoints.folder.parent))
            snapshot.restore(training, state)
            steps = sum(record.steps for record in training.selector.history)
            self._announce(f"resuming after step {steps}, from {self._checkpoints.newest_whole}")

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """The first Ctrl-C or SIGTERM waits for the step under way. A second Ctrl-C ends the run at once."""

        def ask_to_stop(number: int, _: object) -> None:
            # torchrun passes on a Ctrl-C that its workers have already had.
            if self._signal and number == signal.SIGINT and self._training.world.size == 1:
                raise KeyboardInterrupt
            self._signal = number

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        handlers = {number: signal.signal(number, ask_to_stop) for number in numbers}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def before_step(self) -> None:
        self._steps += 1
        if self._training.world.size == 1 or self._steps % _STEPS_BETWEEN_POLLS == 0:
            self._save_if(time.monotonic() - self._saved_at >= self._interval)

    def after_epoch(self) -> None:
        self._save_if(True)

    def _save_if(self, due: bool) -> None:
        training, stop = self._training, self._signal
        if training.world.size > 1:
            due, stop = training.world.max(torch.tensor([due, stop])).tolist()
        if not (due or stop):
            return
        with training.off_the_clock():
            training.check_loss()
            state, outcome = snapshot.capture(training), "saved"
            try:
                if training.world.rank == 0:
                    self._checkpoints.save(state)
            except OSError as error:  # training on loses nothing, and the disk may have room again later
                outcome = "not saved"
                self._announce(f"no checkpoint was written, and earlier ones stay as they are: {error}")
            training.world.wait_for_all()  # torchrun kills the others as soon as one has left
        self._saved_at = time.monotonic()
        if stop:
            raise Interrupted(stop, f"stopped and {outcome}; to go on, give the same data and settings with --resume")
