"""Pairs each gold sentence with its prediction."""

from dataclasses import replace

from tabs.data import schemes
from tabs.data.corpus import Corpus, Findings, Sentence
from tabs.data.text.words import characters
from tabs.errors import InputError


class Place(str):
    """Stands for a word of a bare list of tags."""


def aligned(gold: Corpus, predicted: Corpus) -> Corpus:
    """The predictions for the gold sentences, one for each, or else an error that says where the two part."""
    predicted = _without_unlabelled(gold, _with_bare_types(gold, predicted))
    _check_aligned(gold, predicted)
    return predicted


def have_words(*sentences: Sentence) -> bool:
    return not any(isinstance(word, Place) for sentence in sentences for word in sentence.tokens[:1])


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
    texts = [characters(sentence.tokens) for sentence in gold]
    kept = replace(predicted, sentences=[])
    for sentence in predicted:
        if texts[len(kept) : len(kept) + 1] == [characters(sentence.tokens)]:
            kept.sentences.append(sentence)
        else:
            kept.findings.count("text without gold labels, not scored", f"{sentence.file}:{sentence.line}")
    if len(kept) < len(gold):
        missing = gold[len(kept)]
        raise InputError(f"{predicted.name} lacks the text at {missing.file}:{missing.line}, or has it out of order")
    return kept


def _check_aligned(gold: Corpus, predicted: Corpus) -> None:
    for ours, theirs in zip(gold, predicted, strict=False):
        here, there = f"{theirs.file}:{theirs.line}", f"{ours.file}:{ours.line}"
        if not have_words(ours, theirs):
            if len(ours.tags) != len(theirs.tags):
                raise InputError(f"{here}: {len(theirs.tags)} tags, but {there} has {len(ours.tags)}")
        elif ours.tokens != theirs.tokens and characters(ours.tokens) != characters(theirs.tokens):
            raise InputError(f"{here}: this sentence's words differ from those at {there}")
    if len(gold) != len(predicted):
        raise InputError(f"{predicted.name} has {len(predicted)} sentences, but {gold.name} has {len(gold)}")
    if (gold.scheme == schemes.PLAIN) != (predicted.scheme == schemes.PLAIN):
        raise InputError(f"{gold.name} has {gold.scheme} tags, but {predicted.name} gives {predicted.scheme}")
