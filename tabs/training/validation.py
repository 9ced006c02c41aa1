"""A dev or test set, made ready to be scored again and again."""

from typing import Any, NamedTuple

from tabs.data.corpus import Corpus, Sentence
from tabs.data.text.word_parts import ToTag
from tabs.models.tagger import Tagger
from tabs.reports import scores


class Evaluation(NamedTuple):
    scores: dict[str, Any]
    mistagged: list[Sentence]


class ToScore:
    """It is split and cut as in `predict`, without a look at its tags, and scored whole."""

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
