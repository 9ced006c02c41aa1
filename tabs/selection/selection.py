"""A run's selection: a policy's scorer and sampler, the run's progress, and the turn from one epoch to the next."""

import math
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from tabs import storage
from tabs.errors import InputError
from tabs.models.heads import Head
from tabs.selection.distributed import Streams, World
from tabs.selection.epoch_record import EpochRecord, Saved
from tabs.selection.policies import POLICIES
from tabs.selection.progress import Limits, Progress
from tabs.selection.sampler import Choice
from tabs.selection.scorer import ModelOutputs, ScorerSetup
from tabs.selection.settings import SelectionSettings
from tabs.selection.timing import Clock, Stopwatch

DEFAULT_EPOCHS = 10  # for a run that was given no length, as in the paper
_VERSION = 3  # of `state_dict`

# This process's part of a pass over the corpus: the indices of each batch's sentences, and the student's outputs.
# It is read only if the sampler needs it, so a generator costs nothing.
Scan = Iterable[tuple[Tensor, ModelOutputs]]


class Selection:
    """Every training loop holds one. The first epoch's sentences are chosen as soon as it is built."""

    def __init__(
        self,
        settings: SelectionSettings,
        sentences: int,
        classifier: nn.Linear | None,
        decoder: Head | None,
        seed: int,
        now: Callable[[], float],
    ) -> None:
        policy, streams, world = POLICIES[settings.select], Streams(seed), World.current()
        self.policy = settings.select
        self.clock = Clock(now, world if settings.budget else World())
        self.select_time, self.vote_time = Stopwatch(now), Stopwatch(now)
        setup = ScorerSetup(classifier, decoder, settings.teacher, sentences, streams, world)
        self.scorer = policy.scorer(setup, self.vote_time)
        self.sampler = policy.sampler(sentences, settings.keep, streams, world)
        epochs = settings.epochs or (math.inf if settings.budget else DEFAULT_EPOCHS)
        self.progress = Progress(Limits(epochs, settings.budget or math.inf))
        self.plan_epoch(scan=())

    @property
    def seconds(self) -> dict[str, float]:
        return {"total": self.progress.seconds, "select": self.select_time.seconds, "vote": self.vote_time.seconds}

    @property
    def saved(self) -> Saved:
        return self.progress.saved(self.sampler.sentences, self.sampler.world.size)

    @property
    def rate_factor(self) -> float:
        """What the learning rate is multiplied by in this epoch."""
        return self.sampler.rate_factor(self.progress.record.sentences)

    def turn_epoch(self, scan: Scan, device: torch.device) -> None:
        """Ends the current epoch, and chooses the next one's sentences. That time counts for the epoch that ends.

        The clock must be running, and is stopped.
        """
        ended = self.progress.record
        self.progress.close_epoch()
        with self.select_time.running(device):
            self.sampler.share()
            self.plan_epoch(scan)
        self.progress.count(self.clock.lap(), ended)
        self.clock.stop()

    def plan_epoch(self, scan: Scan) -> None:
        """Chooses the sentences of the coming epoch. It gets none if the run is over."""
        sampler, progress, epoch = self.sampler, self.progress, self.progress.epochs_done
        progress.planned = progress.done < 1
        if progress.planned and epoch and sampler.needs_scan:
            for ids, outputs in scan:
                sampler.update(ids, self.scorer.scanned(outputs, epoch))
        choice = sampler.choose(epoch, progress.done) if progress.planned else Choice(torch.zeros_like(sampler.chosen))
        sampler.chosen = choice.chosen
        progress.record = EpochRecord(epoch + 1, int(sampler.chosen.sum()), *choice[1:])

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values only. With several processes, call this in all of them."""
        scorer, sampler, progress = self.scorer, self.sampler, self.progress
        sampler.share()
        return {
            "format_version": _VERSION,
            "identity": self._identity(),
            "counts": [progress.epochs_done, progress.steps, progress.rows],
            "last_share": progress.last_share,
            "seconds": self.seconds,
            "record": asdict(progress.record),
            "history": [asdict(record) for record in progress.history if record is not progress.record],
            "planned": progress.planned,
            "chosen": sampler.chosen.clone(),
            "policy": {name: value.cpu().clone() for name, value in (scorer.state | sampler.state).items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restores everything but `progress.within`, which the caller works out from its own batches."""
        storage.check_version(state, _VERSION, "the selector's state")
        for name, ours in self._identity().items():
            if state["identity"][name] != ours:
                raise InputError(
                    f"the selector's state was saved with {name} = {state['identity'][name]!r}, but this run has "
                    f"{ours!r}; resume with the same data set and settings, or start without the state"
                )
        sampler, progress = self.sampler, self.progress
        progress.epochs_done, progress.steps, progress.rows = state["counts"]
        progress.record, progress.planned, progress.within = EpochRecord(**state["record"]), state["planned"], 0.0
        earlier = [EpochRecord(**record) for record in state["history"]]
        progress.history[:] = earlier + [progress.record] * bool(progress.rows)
        progress.last_share = state["last_share"]
        seconds = (state["seconds"][part] for part in ("total", "select", "vote"))
        progress.seconds, self.select_time.seconds, self.vote_time.seconds = seconds
        self.clock.stop()
        tables = {name: value.cpu().clone() for name, value in state["policy"].items()}
        sampler.chosen = state["chosen"].cpu().clone()
        sampler.state = {name: tables.pop(name, new) for name, new in sampler.state.items()}
        self.scorer.load(tables)

    def _identity(self) -> dict[str, Any]:
        sampler = self.sampler
        return {
            "sentences": sampler.sentences,
            "select": self.policy,
            "seed": sampler.streams.seed,
            "processes": sampler.world.size,
        }
