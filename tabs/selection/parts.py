"""A policy's three parts, put together, and the turn from one epoch to the next, which needs them all."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tabs.models.heads import Head
from tabs.selection.clock import Clock
from tabs.selection.epoch import EpochRecord
from tabs.selection.judge import Evidence, Judge, JudgeSetup
from tabs.selection.plan import Choice, Plan
from tabs.selection.policies import Policy
from tabs.selection.progress import Limits, Progress
from tabs.selection.settings import SelectionSettings
from tabs.selection.stopwatch import Stopwatch
from tabs.selection.streams import Streams
from tabs.selection.world import World

DEFAULT_EPOCHS = 10

# This process's part of a pass over the corpus: each batch's sentences, and what the student made of them.
# It is read only if the plan needs it, so a generator costs nothing.
Scan = Iterable[tuple[Tensor, Evidence]]


class Selection(NamedTuple):
    policy: str
    judge: Judge
    plan: Plan
    progress: Progress
    clock: Clock
    select_time: Stopwatch
    vote_time: Stopwatch

    @property
    def seconds(self) -> dict[str, float]:
        return {"total": self.progress.seconds, "select": self.select_time.seconds, "vote": self.vote_time.seconds}


def build_selection(
    policy: Policy,
    settings: SelectionSettings,
    sentences: int,
    classifier: nn.Linear | None,
    decoder: Head | None,
    seed: int,
    now: Callable[[], float],
) -> Selection:
    """With the first epoch planned."""
    streams, world, vote_time = Streams(seed), World.current(), Stopwatch(now)
    judge = policy.judge(JudgeSetup(classifier, decoder, settings.teacher, sentences, streams, world), vote_time)
    plan = policy.plan(sentences, settings.keep, streams, world)
    if settings.epochs or settings.budget:
        progress = Progress(Limits(settings.epochs or math.inf, settings.budget or math.inf))
    else:
        progress = Progress(Limits(DEFAULT_EPOCHS, visits=plan.enough_visits()), is_open_ended=True)
    clock = Clock(now, world if settings.budget else World())
    selection = Selection(settings.select, judge, plan, progress, clock, Stopwatch(now), vote_time)
    plan_epoch(selection, scan=())
    return selection


def turn_epoch(selection: Selection, scan: Scan, device: torch.device) -> None:
    """Closes the epoch under way, which pays for choosing the next one. The clock must be running, and is stopped."""
    progress, ended = selection.progress, selection.progress.record
    progress.close_epoch()
    with selection.select_time.running(device):
        selection.plan.share()
        plan_epoch(selection, scan)
    progress.count(selection.clock.lap(), ended)
    selection.clock.stop()


def plan_epoch(selection: Selection, scan: Scan) -> None:
    judge, plan, progress = selection.judge, selection.plan, selection.progress
    epoch, progress.planned = progress.epochs_done, progress.done < 1
    if progress.planned and epoch and plan.needs_scan:
        for ids, evidence in scan:
            plan.update(ids, judge.scanned(evidence, epoch))
    choice = plan.choose(epoch, progress.done) if progress.planned else Choice(torch.zeros_like(plan.chosen))
    plan.chosen = choice.chosen
    progress.record = EpochRecord(epoch + 1, int(plan.chosen.sum()), *choice[1:])
