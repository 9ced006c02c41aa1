"""Entities are scored by seqeval, plain tags by accuracy."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tabs.data import schemes
from tabs.data.clues import share
from tabs.data.corpus import Sentence
from tabs.data.text.words import retagged, word_edges

Tags = Sequence[Sequence[str]]
Item = tuple[str, int, int]  # what is counted: an entity or a plain tag, with its first and last word

_RESAMPLES = 1000
_SEQEVAL_PREFIXES = {"M": "I", "L": "E", "U": "S"}  # seqeval knows only the second of each pair


class Matched(NamedTuple):
    """For each sentence, its gold and predicted items, and the gold and predicted tag of each gold word."""

    gold: list[set[Item]]
    predicted: list[set[Item]]
    gold_tags: Tags
    predicted_tags: Tags

    def scores(self) -> dict[str, Any]:
        """Micro-averaged, from 0 to 1. For plain tags, precision, recall and F1 all equal the accuracy."""
        both = [ours & theirs for ours, theirs in zip(self.gold, self.predicted, strict=True)]
        right, given, wanted = (Counter(item[0] for item in chain(*own)) for own in (both, self.predicted, self.gold))
        words = zip(chain(*self.gold_tags), chain(*self.predicted_tags), strict=True)
        return {
            **_rates(right.total(), given.total(), wanted.total()),
            "per_type": {kind: _rates(right[kind], given[kind], wanted[kind]) for kind in sorted(wanted | given)},
            "accuracy": share(ours == theirs for ours, theirs in words),
        }


def items(tags: Tags, entities: bool, strict_scheme: str | None = None) -> list[set[Item]]:
    """Lists each sentence's items. With `strict_scheme`, an entity counts only if its tags keep to that scheme."""
    if not entities:
        return [{(tag, at, at) for at, tag in enumerate(sentence)} for sentence in tags]
    from seqeval.metrics.sequence_labeling import get_entities  # slow to import: it loads scikit-learn

    found = [get_entities([_SEQEVAL_PREFIXES.get(tag[0], tag[0]) + tag[1:] for tag in sentence]) for sentence in tags]
    if strict_scheme is None:
        return list(map(set, found))
    return [_well_spelt(own, sentence, strict_scheme) for own, sentence in zip(found, tags, strict=True)]


def _well_spelt(found: list[Item], tags: Sequence[str], scheme: str) -> set[Item]:
    spans = [schemes.Span(tags[first][2:], first, last + 1) for _, first, last in found]
    proper = schemes.spell(spans, len(tags), scheme)
    return {(kind, first, last) for kind, first, last in found if proper[first : last + 1] == [*tags[first : last + 1]]}


def matched(
    gold: Sequence[Sentence], predicted: Sequence[Sentence], entities: bool, strict: Sequence[str | None] = (None, None)
) -> Matched:
    """If the two sides split a text differently, items are matched by characters. `strict` has each side's scheme."""
    wanted, given = (
        items([(scheme and sentence.written_tags) or sentence.tags for sentence in side], entities, scheme)
        for side, scheme in zip((gold, predicted), strict, strict=True)
    )
    tags = [sentence.tags for sentence in predicted]
    for at, (ours, theirs) in enumerate(zip(gold, predicted, strict=True)):
        if ours.tokens != theirs.tokens:
            wanted[at], given[at] = _in_characters(wanted[at], ours), _in_characters(given[at], theirs)
            tags[at] = retagged(theirs, ours.tokens, entities)
    return Matched(wanted, given, [sentence.tags for sentence in gold], tags)


def _in_characters(found: set[Item], sentence: Sentence) -> set[Item]:
    edges = word_edges(sentence.tokens)
    return {(kind, edges[first], edges[last + 1]) for kind, first, last in found}


def confusion_table(gold: Tags, predicted: Tags) -> dict[str, dict[str, int]]:
    """Counts the words, as `table[gold tag][predicted tag]`."""
    table: dict[str, dict[str, int]] = {}
    for (right, guess), count in sorted(Counter(zip(chain(*gold), chain(*predicted), strict=True)).items()):
        table.setdefault(right, {})[guess] = count
    return table


def f1_interval(gold: Sequence[set[Item]], predicted: Sequence[set[Item]]) -> list[float]:
    """The central 95% of a seeded bootstrap over sentences."""
    counts = np.array([(2 * len(a & b), len(a) + len(b)) for a, b in zip(gold, predicted, strict=True)])
    kinds, weights = np.unique(counts, axis=0, return_counts=True)
    totals = np.random.default_rng(0).multinomial(len(counts), weights / len(counts), _RESAMPLES) @ kinds
    return np.quantile(totals[:, 0] / np.maximum(1, totals[:, 1]), [0.025, 0.975]).tolist()


def _rates(right: int, given: int, wanted: int) -> dict[str, float]:
    return {
        "precision": right / max(1, given),
        "recall": right / max(1, wanted),
        "f1": 2 * right / max(1, given + wanted),
        "support": wanted,
    }
