"""The training loop. It is a generator, so that its caller can save and log between two steps."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, NamedTuple

from tqdm import tqdm

from tabs.data.batching import in_order, shuffled_by_length
from tabs.models import hardware
from tabs.models.batch import pack, token_counts
from tabs.training.final_metrics import conclude
from tabs.training.other_passes import fit_head, scan, warm_up
from tabs.training.setup import Training
from tabs.training.step import diverged, epoch_loss, step
from tabs.training.validation import Evaluation, best_epoch

_STEPS_BETWEEN_LOSS_CHECKS = 50  # looking at the loss makes the host wait for the device
_BAR = "{l_bar}{bar}| {elapsed}<{remaining}"


class Pause(NamedTuple):
    """A moment at which the run can be saved."""

    loss: float | None = None  # the epoch's loss so far, if it was just checked
    dev: Evaluation | None = None  # the dev score, if an epoch has just ended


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


def is_over(training: Training) -> bool:
    epochs, patience = training.epochs, training.recipe.training.patience
    is_out_of_patience = patience is not None and bool(epochs) and len(epochs) - best_epoch(epochs) >= patience
    return training.selection.progress.finished or is_out_of_patience


def steps(training: Training) -> Iterator[Pause]:
    """Trains on the batches that are left of this epoch."""
    tagger, world, selection = training.tagger, training.world, training.selection
    progress, loss = selection.progress, None
    selection.clock.start()
    chosen = selection.sampler.shuffled(progress.epochs_done).tolist()
    if training.fits_head and not (progress.steps or progress.epochs_done):
        fit_head(training, [training.examples[index] for index in chosen])
    examples, size = training.examples, training.recipe.training.batch_size
    # Batches of one length have less padding but a noisier gradient, so only a student that pads gets them.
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
            loss = epoch_loss(training) if is_due else None
            bar.update(progress.within - bar.n)


def end_epoch(training: Training) -> Evaluation:
    """Chooses the next epoch's sentences, and scores this one."""
    tagger, selection, settings = training.tagger, training.selection, training.recipe.training
    record = selection.progress.record
    loss = epoch_loss(training)
    training.loss_totals.zero_()
    selection.turn_epoch(scan(training), tagger.device)

    selection.clock.start()
    dev = training.dev.evaluate()
    if settings.patience:  # the run then needs its dev scores, so their time counts as training
        selection.progress.count(selection.clock.lap(), record)
    selection.clock.stop()
    dev_loss, dev_f1 = training.world.from_first((dev.scores["loss"], dev.scores["f1"]))
    if math.isnan(dev_loss):  # the last step can ruin the weights
        raise diverged(training, dev_loss)
    training.epochs.append({**asdict(record), "train_loss": loss, "dev_loss": dev_loss, "dev_f1": dev_f1})
    if settings.keep_best and best_epoch(training.epochs) == record.epoch:
        training.best.remember(tagger, selection.scorer)
    return dev
