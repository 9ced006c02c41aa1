"""What a run has come to: its scores, its final model and its metrics."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tabs.data.corpus import Corpus, Sentence
from tabs.models.batch import Example
from tabs.models.partial import merge_lora
from tabs.reports.scores import confusion_table, score
from tabs.training.best import best_epoch, out_of_patience
from tabs.training.state import Training


class Evaluation(NamedTuple):
    scores: dict[str, Any]
    mistagged: list[Sentence]


def evaluate(training: Training, corpus: Corpus, examples: Sequence[Example]) -> Evaluation:
    tags, loss = training.tagger.tag_examples(examples)
    gold = [sentence.tags for sentence in corpus]
    scores = score(gold, tags, entities=training.splits.has_entities)
    mistagged = [sentence for sentence, given in zip(corpus, tags, strict=True) if given != sentence.tags]
    return Evaluation({**scores, "loss": loss, "confusion": confusion_table(gold, tags)}, mistagged)


def conclude(training: Training, last: Evaluation | None) -> tuple[dict[str, Any], list[Sentence]]:
    """Makes the tagger the one to keep. Returns what metrics.json holds, and the dev sentences with an error.

    `last` is the last epoch's evaluation on dev, if this process made it.
    """
    tagger, selection, splits, epochs = training.tagger, training.selection, training.splits, training.epochs
    if training.recipe.training.keep_best and best_epoch(epochs) < len(epochs):
        training.best.put_back(tagger, selection.judge)
        last = None
    if training.recipe.model.lora:
        merge_lora(tagger.student)
        last = None
    training.margins.pool(training.world.sum, training.world.max)
    dev = last or evaluate(training, splits.dev, training.dev_examples)
    impatient = not selection.progress.finished and out_of_patience(epochs, training.recipe.training.patience)
    return {
        "dev": dev.scores,
        "test": splits.test and evaluate(training, splits.test, tagger.examples(splits.test.sentences)).scores,
        "steps": sum(epoch["steps"] for epoch in epochs),
        "backend": training.backend,
        "epochs": epochs,
        "best_epoch": best_epoch(epochs),
        "seconds": selection.seconds | ({"scan": training.gate.scan_time.seconds} if training.gate else {}),
        "training_sentences": len(training.examples),
        "ended_early": selection.progress.done < 1,
        "out_of_patience": impatient,
        "entities": splits.has_entities,
        "settings": training.description,
    }, dev.mistagged
