"""Entities are scored by seqeval, plain tags by accuracy."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

Tags = Sequence[Sequence[str]]


def score(gold: Tags, predicted: Tags, *, entities: bool) -> dict[str, Any]:
    """Micro-averaged, from 0 to 1. For plain tags, precision, recall and F1 all equal the accuracy."""
    pairs = Counter(zip(chain.from_iterable(gold), chain.from_iterable(predicted), strict=True))
    wanted: Counter[str] = Counter()
    given: Counter[str] = Counter()
    right: Counter[str] = Counter()
    if entities:
        gold_entities, predicted_entities = _entities(gold), _entities(predicted)
        for counter, found in (
            (wanted, gold_entities),
            (given, predicted_entities),
            (right, gold_entities & predicted_entities),
        ):
            counter.update(kind for kind, _, _ in found)
    else:
        for (ours, theirs), count in pairs.items():
            wanted[ours] += count
            given[theirs] += count
            right[ours] += count * (ours == theirs)
    return {
        **_rates(right.total(), given.total(), wanted.total()),
        "accuracy": sum(count for (ours, theirs), count in pairs.items() if ours == theirs) / max(1, pairs.total()),
        "per_type": {kind: _rates(right[kind], given[kind], wanted[kind]) for kind in sorted(wanted | given)},
    }


def _entities(tags: Tags) -> set[tuple[str, int, int]]:
    from seqeval.metrics.sequence_labeling import get_entities  # slow to import: it loads scikit-learn

    return set(get_entities([list(sentence) for sentence in tags]))


def _rates(right: int, given: int, wanted: int) -> dict[str, float]:
    return {
        "precision": right / max(1, given),
        "recall": right / max(1, wanted),
        "f1": 2 * right / max(1, given + wanted),
        "support": wanted,
    }
