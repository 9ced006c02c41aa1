"""A run's selection: a policy's scorer and sampler, the run's progress, and the turn from one epoch to the next."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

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
