"""Keeps a run's work safe: a checkpoint after each epoch, after so much time, and when a signal asks it to stop."""

import logging
import time

import torch

from tabs.errors import Interrupted
from tabs.migrations.checkpoints import upgraded
from tabs.training import snapshot
from tabs.training.checkpoints import Checkpoints
from tabs.training.settings import check_unchanged
from tabs.training.state import Training

_STEPS_BETWEEN_POLLS = 8  # with several processes, where agreeing on a pause makes the host wait
_log = logging.getLogger(__name__)


class Checkpointer:
    def __init__(self, training: Training, checkpoints: Checkpoints, interval: float) -> None:
        self._training, self._checkpoints, self._interval = training, checkpoints, interval
        self._saved_at, self._steps = time.monotonic(), 0

    def resume(self) -> None:
        training, world = self._training, self._training.world
        # Only the first process has to see the folder.
        state = world.from_first(self._checkpoints.load(_log.warning) if world.rank == 0 else None)
        if state is not None:
            check_unchanged(state["settings"], training.description, str(self._checkpoints.folder.parent))
            current = upgraded(state, training.tagger, training.sentences, training.recipe.model.model)
            snapshot.restore(training, current)
            if current is not state:
                _log.warning("an earlier release began this run; it goes on under today's rules of training")
            steps = training.selection.progress.steps
            _log.info("resuming after step %d, from %s", steps, self._checkpoints.newest_whole)

    def before_step(self, stop_signal: int) -> None:
        self._steps += 1
        if self._training.world.size == 1 or self._steps % _STEPS_BETWEEN_POLLS == 0:
            self._save_if(time.monotonic() - self._saved_at >= self._interval, stop_signal)

    def after_epoch(self, stop_signal: int) -> None:
        self._save_if(True, stop_signal)

    def _save_if(self, due: bool, stop: int) -> None:
        training = self._training
        if training.world.size > 1:
            due, stop = training.world.max(torch.tensor([due, stop])).tolist()
        if not (due or stop):
            return
        with training.selection.clock.paused():
            training.loss.per_word(len(training.epochs) + 1)  # raises rather than save a ruined model
            state, outcome = snapshot.capture(training), "saved"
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
