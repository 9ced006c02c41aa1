"""Ends a run: settles the model to keep, scores it, and gathers the metrics."""

from typing import Any

from tabs.data.corpus import Sentence
from tabs.models.freeze_and_lora import merge_lora
from tabs.training.setup import Training
from tabs.training.validation import Evaluation, ToScore, best_epoch


def conclude(training: Training, last: Evaluation | None) -> tuple[dict[str, Any], list[Sentence]]:
    """Returns what metrics.json holds, and the dev sentences that the model tags wrongly.

    `last` is the last epoch's evaluation on dev, if this process made it.
    """
    tagger, selection, splits, epochs = training.tagger, training.selection, training.splits, training.epochs
    if training.recipe.training.keep_best and best_epoch(epochs) < len(epochs):
        training.best.put_back(tagger, selection.scorer)
        last = None
    if training.recipe.model.lora:
        merge_lora(tagger.student)
        last = None
    training.margins.pool(training.world.sum, training.world.max)
    dev = last or training.dev.evaluate()
    test = splits.test and ToScore(tagger, splits.test, splits.has_entities, training.recipe.training.cut)
    return {
        "dev": dev.scores,
        "test": test.evaluate().scores if test else None,
        **splits.overlap(),
        "steps": sum(epoch["steps"] for epoch in epochs),
        "saved": selection.saved._asdict(),
        "selecting_steps": _selecting_steps(training),
        "backend": training.backend,
        "epochs": epochs,
        "best_epoch": best_epoch(epochs),
        "seconds": selection.seconds,
        "training_sentences": len(training.examples),
        "ended_early": selection.progress.done < 1,
        "out_of_patience": _ended_by(training) == "patience",
        "ended_by": _ended_by(training),
        "entities": splits.has_entities,
        "settings": training.description,
    }, dev.mistagged


def _ended_by(training: Training) -> str:
    """A key of `reports.text.ENDINGS`."""
    progress = training.selection.progress
    if not progress.finished:
        return "patience"
    if progress.done < 1:
        return "selection"
    return "budget" if progress.seconds >= progress.limits.seconds else "epochs"


def _selecting_steps(training: Training) -> int | None:
    """How many steps had a sampled backward pass, or None if the run did not allow any."""
    if not training.recipe.samples:
        return None
    encoder = training.tagger.student.quick_encoder
    return encoder.savings.selecting_calls if encoder else 0
