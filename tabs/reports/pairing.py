"""Pairs each gold sentence with its prediction."""

from dataclasses import replace

from tabs.data import schemes
from tabs.data.corpus import Corpus, Findings, Sentence
from tabs.data.text.words import characters
from tabs.errors import InputError


class Place(str):
    """Stands in for a word, where only a list of tags was given."""


def aligned(gold: Corpus, predicted: Corpus) -> Corpus:
    """Returns one prediction for each gold sentence, or raises an error that says where the two files differ."""
    predicted = _without_unlabelled(gold, _with_bare_types(gold, predicted))
    _check_aligned(gold, predicted)
    return predicted


def have_words(*sentences: Sentence) -> bool:
    return not any(isinstance(word, Place) for sentence in sentences for word in sentence.tokens[:1])


def _with_bare_types(gold: Corpus, predicted: Corpus) -> Corpus:
    """Reads predictions such as PER as entities if the gold tags are, even where too few are O to show it."""
    types = {tag[2:] for tag in gold.tag_counts()} | {"O"}
    if gold.scheme != "IO" or predicted.scheme != schemes.PLAIN or not types & set(predicted.tag_counts()):
        return predicted
    sentences = [replace(sentence) for sentence in predicted]
    scheme = schemes.normalise(sentences, predicted.tag_counts(), "IO", Findings())
    return replace(predicted, sentences=sentences, scheme=scheme)


def _without_unlabelled(gold: Corpus, predicted: Corpus) -> Corpus:
    """Drops the predictions for rejected and unlabelled texts, which `predict` tags but the gold file skips."""
    if len(predicted) <= len(gold) or not all(sentence.is_text for sentence in gold):
        return predicted
    texts = [characters(sentence.tokens) for sentence in gold]
    kept = replace(predicted, sentences=[])
    for sentence in predicted:
        if texts[len(kept) : len(kept) + 1] == [characters(sentence.tokens)]:
            kept.sentences.append(sentence)
        else:
            kept.findings.count("text without gold labels, not scored", sentence.place)
    if len(kept) < len(gold):
        missing = gold[len(kept)]
        raise InputError(f"{predicted.name} lacks the text at {missing.place}, or has it out of order")
    return kept


def _check_aligned(gold: Corpus, predicted: Corpus) -> None:
    for ours, theirs in zip(gold, predicted, strict=False):
        here, there = theirs.place, ours.place
        if not have_words(ours, theirs):
            if len(ours.tags) != len(theirs.tags):
                raise InputError(f"{here}: {len(theirs.tags)} tags, but {there} has {len(ours.tags)}")
        elif ours.tokens != theirs.tokens and characters(ours.tokens) != characters(theirs.tokens):
            raise InputError(f"{here}: this sentence's words differ from those at {there}")
    if len(gold) != len(predicted):
        raise InputError(f"{predicted.name} has {len(predicted)} sentences, but {gold.name} has {len(gold)}")
    if (gold.scheme == schemes.PLAIN) != (predicted.scheme == schemes.PLAIN):
        raise InputError(f"{gold.name} has {gold.scheme} tags, but {predicted.name} gives {predicted.scheme}")
