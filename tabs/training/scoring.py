"""A dev or test set, made ready to be scored again and again."""

from typing import Any, NamedTuple

from tabs.data.corpus import Corpus, Sentence
from tabs.data.cutting import Cut
from tabs.models.tagger import Tagger
from tabs.reports.scores import confusion_table, score


class Evaluation(NamedTuple):
    scores: dict[str, Any]
    mistagged: list[Sentence]


class ToScore:
    """It is cut as `predict` would cut it, without a look at its tags, and scored whole."""

    def __init__(self, tagger: Tagger, corpus: Corpus, has_entities: bool, cut: bool) -> None:
        self._tagger, self._corpus, self._has_entities = tagger, corpus, has_entities
        self._cut = Cut(corpus.sentences, to_tag=True, enabled=cut)
        self._examples = tagger.examples(self._cut.pieces)

    def evaluate(self) -> Evaluation:
        in_pieces, loss = self._tagger.tag_examples(self._examples)
        gold, tags = [sentence.tags for sentence in self._corpus], self._cut.joined(in_pieces, in_pieces)
        scores = score(gold, tags, entities=self._has_entities)
        mistagged = [sentence for sentence, given in zip(self._corpus, tags, strict=True) if given != sentence.tags]
        return Evaluation({**scores, "loss": loss, "confusion": confusion_table(gold, tags)}, mistagged)
