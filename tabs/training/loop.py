"""Epochs of steps. Whoever iterates over them decides what happens in between."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, NamedTuple

from tqdm import tqdm

from tabs.data.batching import in_order, shuffled_by_length
from tabs.models import hardware
from tabs.models.batch import pack, token_counts
from tabs.training.best import best_epoch
from tabs.training.epoch_loss import diverged
from tabs.training.final_metrics import conclude
from tabs.training.fit_head import fit_head
from tabs.training.scan import scan
from tabs.training.state import Training
from tabs.training.step import step
from tabs.training.stopping import is_over
from tabs.training.validation import Evaluation
from tabs.training.warm_up import warm_up

_STEPS_BETWEEN_LOSS_CHECKS = 50  # looking at the loss makes the host wait for the device
_BAR = "{l_bar}{bar}| {elapsed}<{remaining}"


class Pause(NamedTuple):
    """A moment at which the run can be saved."""

    loss: float | None = None  # the epoch's so far, where it was just checked
    dev: Evaluation | None = None  # where an epoch has just ended


def run(training: Training) -> dict[str, Any]:
    """Trains to the end, and returns what metrics.json holds."""
    dev = None
    for pause in pauses(training):
        dev = pause.dev
    return conclude(training, dev)[0]


def pauses(training: Training) -> Iterator[Pause]:
    """Trains to the end, with a pause before each step and after each epoch."""
    if hardware.needs_warm_up(training.tagger.device) and not is_over(training):
        warm_up(training)
    while not is_over(training):
        yield from steps(training)
        yield Pause(dev=end_epoch(training))


def steps(training: Training) -> Iterator[Pause]:
    """The rest of the epoch under way."""
    tagger, world, selection = training.tagger, training.world, training.selection
    progress, loss = selection.progress, None
    selection.clock.start()
    chosen = selection.sampler.shuffled(progress.epochs_done).tolist()
    if training.fits_head and not (progress.steps or progress.epochs_done):
        fit_head(tagger, [training.examples[index] for index in chosen], training.bf16, world)
    examples, size = training.examples, training.recipe.training.batch_size
    # Sentences of like length are often of one kind, so a batch of them gives a noisier gradient.
    batches = world.own_part(
        in_order(chosen, size) if training.skips_padding else shuffled_by_length(chosen, token_counts(examples), size)
    )

    progress.open_epoch()
    progress.count(selection.clock.lap(), progress.record)
    tagger.train()
    title, is_silent = f"epoch {progress.record.epoch}", True if world.rank else None
    with tqdm(desc=title, total=1.0, bar_format=_BAR, leave=False, disable=is_silent) as bar:
        for at in range(round(progress.within * len(batches)), len(batches)):
            if progress.done >= 1:
                break
            yield Pause(loss)
            batch = batches[at]
            step(training, pack(examples, batch, tagger.device))
            progress.advance(len(batch), (at + 1) / len(batches), selection.clock.lap())
            is_due = progress.record.steps % _STEPS_BETWEEN_LOSS_CHECKS == 0
            loss = training.loss.per_word(progress.record.epoch) if is_due else None
            bar.update(progress.within - bar.n)


def end_epoch(training: Training) -> Evaluation:
    """Chooses the next epoch's sentences, and scores this one."""
    tagger, selection, settings = training.tagger, training.selection, training.recipe.training
    record = selection.progress.record
    loss = training.loss.per_word(record.epoch)
    training.loss.totals.zero_()
    selection.turn_epoch(scan(tagger, training.examples, training.bf16, training.world), tagger.device)

    selection.clock.start()
    dev = training.dev.evaluate()
    if settings.patience:  # stopping depends on the check, so it is part of training's cost
        selection.progress.count(selection.clock.lap(), record)
    selection.clock.stop()
    dev_loss, dev_f1 = training.world.from_first((dev.scores["loss"], dev.scores["f1"]))
    if math.isnan(dev_loss):  # the last step can ruin the weights
        raise diverged(dev_loss, record.epoch)
    training.epochs.append({**asdict(record), "train_loss": loss, "dev_loss": dev_loss, "dev_f1": dev_f1})
    if settings.keep_best and best_epoch(training.epochs) == record.epoch:
        training.best.remember(tagger, selection.scorer)
    return dev
