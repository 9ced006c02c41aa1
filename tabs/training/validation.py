"""Scores the tagger on a dev or test set, and keeps the epoch that did best."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tabs.data.corpus import Corpus, Sentence
from tabs.data.text.word_parts import ToTag
from tabs.models.tagger import Tagger
from tabs.reports import scores
from tabs.selection.scorer import Scorer


class Evaluation(NamedTuple):
    scores: dict[str, Any]
    mistagged: list[Sentence]


class ToScore:
    """A corpus that is encoded once and scored often. It is split as in `predict`, without a look at its tags."""

    def __init__(self, tagger: Tagger, corpus: Corpus, has_entities: bool, cut: bool) -> None:
        self._tagger, self._gold, self._has_entities = tagger, corpus.sentences, has_entities
        self._items = ToTag(corpus.sentences, tagger.splitting, cut, has_entities)
        self._examples = tagger.examples(self._items.pieces)

    def evaluate(self) -> Evaluation:
        in_pieces, loss = self._tagger.tag_examples(self._examples)
        predicted = [sentence for sentence, _ in self._items.tagged(in_pieces, in_pieces)]
        found = scores.matched(self._gold, predicted, self._has_entities)
        mistagged = [one for one, tags in zip(self._gold, found.predicted_tags, strict=True) if tags != one.tags]
        confusion = scores.confusion_table(found.gold_tags, found.predicted_tags)
        return Evaluation({**found.scores(), "loss": loss, "confusion": confusion}, mistagged)


def best_epoch(epochs: Sequence[dict[str, Any]]) -> int:
    """Epochs count from 1. Of two with the same dev score, the earlier wins."""
    return max(epochs, key=lambda epoch: epoch["dev_f1"])["epoch"]


class Best:
    """A copy on the CPU of the best epoch's trainable weights, and of its teacher."""

    def __init__(self) -> None:
        self.state: dict[str, dict[str, Tensor]] = {}

    def remember(self, tagger: Tagger, scorer: Scorer) -> None:
        learning = {name: parameter for name, parameter in tagger.named_parameters() if parameter.requires_grad}
        self.state = {"weights": _copied(learning), "judge": _copied(scorer.state)}

    @torch.no_grad()
    def put_back(self, tagger: Tagger, scorer: Scorer) -> None:
        for name, value in self.state["weights"].items():
            tagger.get_parameter(name).copy_(value)
        scorer.load(self.state["judge"])


def _copied(values: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: value.detach().to("cpu", copy=True) for name, value in values.items()}
