"""`tabs.evaluate`: predicted tags against gold ones."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from tabs.data import alignment, schemes
from tabs.data.api import Data, announce, as_corpus, is_table, plain_list
from tabs.data.corpus import Corpus, Findings, ReadOptions, Sentence
from tabs.errors import InputError
from tabs.keywords import check_choice

MODES = ("conlleval", "strict")


class _Place(str):
    """Stands for a word of a bare list of tags."""


def evaluate(gold: Data, predicted: Data, mode: str = "conlleval") -> dict[str, Any]:
    """Scores entities as seqeval does, and plain tags by accuracy. What the reader has to say is logged as a warning.

    Args:
        gold, predicted: each a list of tag lists, what `predict` returned, or anything that `tabs.read` takes or gives.
            Entities are matched by their characters, so the two sides may split a text into other words.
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
    wanted = as_corpus(gold, ReadOptions(), "gold")
    announce(wanted)
    given = aligned(wanted, as_corpus(predicted, like_gold(ReadOptions(), wanted), "predicted"))
    announce(given)
    return compare(wanted, given, mode)


def like_gold(options: ReadOptions, gold: Corpus) -> ReadOptions:
    """For reading predictions, which may be too few to tell their own kind by: all O, say."""
    return replace(options, scheme=gold.scheme) if gold.scheme == schemes.PLAIN else options


def aligned(gold: Corpus, predicted: Corpus) -> Corpus:
    """The predictions for the gold sentences, one for each, or else an error that says where the two part."""
    predicted = _without_unlabelled(gold, _with_bare_types(gold, predicted))
    _check_aligned(gold, predicted)
    return predicted


def compare(gold: Corpus, predicted: Corpus, mode: str) -> dict[str, Any]:
    """The predictions must be `aligned`. Entities are matched by their characters, however the words were split."""
    from tabs.reports import scores  # loads numpy, which `tabs --help` should not wait for

    # A file with few or broken entities can look like IO; the gold file's scheme is then the better guide.
    kinds = gold.scheme, gold.scheme if predicted.scheme == "IO" else predicted.scheme
    ours, theirs = (
        [replace(s, tags=s.written_tags or s.tags) for s in corpus] if scheme == "IOB2" else corpus.sentences
        for corpus, scheme in zip((gold, predicted), kinds, strict=True)
    )
    theirs = [b if _have_words(a, b) else replace(b, tokens=a.tokens) for a, b in zip(ours, theirs, strict=True)]
    found = scores.matched(ours, theirs, gold.scheme != schemes.PLAIN, kinds if mode == "strict" else (None, None))
    return {
        **found.scores(),
        "f1_interval": scores.f1_interval(found.gold, found.predicted),
        "mode": mode,
        "confusion": scores.confusion_table(found.gold_tags, found.predicted_tags),
    }


def _with_bare_types(gold: Corpus, predicted: Corpus) -> Corpus:
    """Predictions such as PER, of which too few are O to show that they mark entities."""
    types = {tag[2:] for tag in gold.tag_counts()} | {"O"}
    if gold.scheme != "IO" or predicted.scheme != schemes.PLAIN or not types & set(predicted.tag_counts()):
        return predicted
    sentences = [replace(sentence) for sentence in predicted]
    return replace(
        predicted, sentences=sentences, scheme=schemes.normalise(sentences, predicted.tag_counts(), "IO", Findings())
    )


def _without_unlabelled(gold: Corpus, predicted: Corpus) -> Corpus:
    """`predict` also tags the rejected and unlabelled texts of a file, which its reading as gold skips."""
    if len(predicted) <= len(gold) or not all(sentence.is_text for sentence in gold):
        return predicted
    texts = [alignment.characters(sentence.tokens) for sentence in gold]
    kept = replace(predicted, sentences=[])
    for sentence in predicted:
        if texts[len(kept) : len(kept) + 1] == [alignment.characters(sentence.tokens)]:
            kept.sentences.append(sentence)
        else:
            kept.findings.count("text without gold labels, not scored", f"{sentence.file}:{sentence.line}")
    if len(kept) < len(gold):
        missing = gold[len(kept)]
        raise InputError(f"{predicted.name} lacks the text at {missing.file}:{missing.line}, or has it out of order")
    return kept


def _have_words(*sentences: Sentence) -> bool:
    return not any(isinstance(word, _Place) for sentence in sentences for word in sentence.tokens[:1])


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
        if not _have_words(ours, theirs):
            if len(ours.tags) != len(theirs.tags):
                raise InputError(f"{here}: {len(theirs.tags)} tags, but {there} has {len(ours.tags)}")
        elif ours.tokens != theirs.tokens and alignment.characters(ours.tokens) != alignment.characters(theirs.tokens):
            raise InputError(f"{here}: this sentence's words differ from those at {there}")
    if len(gold) != len(predicted):
        raise InputError(f"{predicted.name} has {len(predicted)} sentences, but {gold.name} has {len(gold)}")
    if (gold.scheme == schemes.PLAIN) != (predicted.scheme == schemes.PLAIN):
        raise InputError(
            f"{gold.name} has {gold.scheme} tags, but {predicted.name} gives {predicted.scheme}; see --tag-column"
        )
