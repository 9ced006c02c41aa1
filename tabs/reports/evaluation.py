"""`tabs.evaluate`: predicted tags against gold ones."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from tabs.data import schemes
from tabs.data.api import Data, announce, as_corpus, is_table, plain_list
from tabs.data.corpus import Corpus, ReadOptions
from tabs.errors import InputError
from tabs.keywords import check_choice

MODES = ("conlleval", "strict")


class _Place(str):
    """Stands for a word of a bare list of tags."""


def evaluate(gold: Data, predicted: Data, mode: str = "conlleval") -> dict[str, Any]:
    """Scores entities as seqeval does, and plain tags by accuracy.

    Args:
        gold, predicted: each a list of tag lists, what `predict` returned, or anything that `tabs.read` takes or gives.
        mode: "strict" leaves out entities whose tags break the scheme.

    Returns:
        What `tabs evaluate --json` prints: `precision`, `recall`, `f1` and `accuracy` from 0 to 1, `per_type`,
        `f1_interval` and `confusion`.

    Example:
        >>> import tabs
        >>> tabs.evaluate([["B-PER", "O", "B-LOC"]], [["B-PER", "O", "O"]])["recall"]
        0.5
    """
    check_choice("mode", mode, MODES)
    gold, predicted = _listed(gold), _listed(predicted)
    _check_empty_alike(gold, predicted)
    wanted = _corpus(gold, ReadOptions(), "gold")
    # Predictions may be too few to tell their own kind by: all O, say.
    options = ReadOptions(scheme=schemes.PLAIN if wanted.scheme == schemes.PLAIN else None)
    return compare(wanted, _corpus(predicted, options, "predicted"), mode)


def compare(gold: Corpus, predicted: Corpus, mode: str) -> dict[str, Any]:
    from tabs.reports import scores  # loads numpy, which `tabs --help` should not wait for

    _check_aligned(gold, predicted)
    entities, strict = gold.scheme != schemes.PLAIN, mode == "strict"
    # A file with few or broken entities can look like IO; the gold file's scheme is then the better guide.
    sides = [(gold, gold.scheme), (predicted, gold.scheme if predicted.scheme == "IO" else predicted.scheme)]
    wanted, given = (
        scores.items([s.written_tags or s.tags for s in corpus], entities, scheme if strict else None)
        for corpus, scheme in sides
    )
    tags = [[(s.written_tags or s.tags) if scheme == "IOB2" else s.tags for s in corpus] for corpus, scheme in sides]
    return {
        **scores.score_items(wanted, given),
        "accuracy": scores.accuracy(*tags),
        "f1_interval": scores.f1_interval(wanted, given),
        "mode": mode,
        "confusion": scores.confusion_table(*tags),
    }


def _corpus(source: Data, options: ReadOptions, name: str) -> Corpus:
    corpus = as_corpus(source, options, name)
    if isinstance(source, str | os.PathLike):  # in a list, a tag that breaks the scheme is only a mistake to score
        announce(corpus)
    return corpus


def _listed(source: Data) -> Data:
    if isinstance(source, str | os.PathLike | Corpus | Mapping) or is_table(source):
        return source
    return [_with_words(item) for item in source] if isinstance(source, Iterable) else source


def _check_empty_alike(gold: Data, predicted: Data) -> None:
    """The reader skips empty sentences, which must not shift one side against the other."""
    if isinstance(gold, list) and isinstance(predicted, list):
        for number, pair in enumerate(zip(gold, predicted, strict=False), 1):
            if all(isinstance(item, tuple) for item in pair) and (pair[0] == ([], [])) != (pair[1] == ([], [])):
                raise InputError(f"predicted:{number}: {len(pair[1][0])} tags, but gold:{number} has {len(pair[0][0])}")


def _with_words(item: Any) -> Any:
    if isinstance(item, Mapping) and "confidences" in item:  # a prediction, whose entities are no second set of tags
        return item["tokens"], item["tags"]
    tags = plain_list(item)
    if isinstance(tags, list) and all(isinstance(tag, str | int) for tag in tags):
        return [_Place(f"word {at}") for at in range(1, len(tags) + 1)], tags
    return item


def _check_aligned(gold: Corpus, predicted: Corpus) -> None:
    for ours, theirs in zip(gold, predicted, strict=False):
        here, there = f"{theirs.file}:{theirs.line}", f"{ours.file}:{ours.line}"
        has_words = not any(isinstance(word, _Place) for word in ours.tokens[:1] + theirs.tokens[:1])
        if has_words and ours.tokens != theirs.tokens:
            raise InputError(f"{here}: this sentence's words differ from those at {there}")
        if len(ours.tags) != len(theirs.tags):
            raise InputError(f"{here}: {len(theirs.tags)} tags, but {there} has {len(ours.tags)}")
    if len(gold) != len(predicted):
        raise InputError(f"{predicted.name} has {len(predicted)} sentences, but {gold.name} has {len(gold)}")
    if (gold.scheme == schemes.PLAIN) != (predicted.scheme == schemes.PLAIN):
        raise InputError(
            f"{gold.name} has {gold.scheme} tags, but {predicted.name} gives {predicted.scheme}; see --tag-column"
        )
