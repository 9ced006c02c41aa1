"""Which unlabelled sentences are most worth labelling next."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tabs.data.corpus import Sentence
from tabs.data.text.word_parts import ToTag
from tabs.inference.predictor import Prediction
from tabs.models.batch import Example
from tabs.models.tagger import Tagger
from tabs.selection.teacher import centred_on, load_teacher
from tabs_kernels.vote import vote
from tabs_kernels.vote.problem import MAX_SAMPLES

_SAMPLE = 64  # sentences; enough for the mean size of the features


class _Word(NamedTuple):
    tag: str
    frequency: float
    confidence: float


def rank(tagger: Tagger, folder: Path, sentences: Sequence[Sentence]) -> list[Prediction]:
    """Most doubted first. The doubt is the number of words that a draw of the teacher is expected to tag otherwise."""
    cut = ToTag(sentences, tagger.splitting)
    filled = [at for at, piece in enumerate(cut.pieces) if piece.tokens]
    judged: list[list[_Word]] = [[] for _ in cut.pieces]
    for index, words in _judged(tagger, folder, tagger.examples([cut.pieces[at] for at in filled])):
        judged[filled[index]] = words
    listed = []
    for at, (sentence, words) in enumerate(cut.tagged([[word.tag for word in words] for words in judged], judged)):
        found = {
            "sentence": at,
            "doubt": math.fsum(1 - word.frequency for word in words),
            "frequency": min((word.frequency for word in words), default=1.0),
            "confidence": math.prod((word.confidence for word in words), start=1.0),
            "tokens": sentence.tokens,
            "suggested": sentence.tags,
        }
        listed.append(Prediction(sentence, found))
    # Where all draws agree, the student's own confidence decides.
    return sorted(listed, key=lambda item: (-item.result["doubt"], item.result["confidence"]))


def _judged(tagger: Tagger, folder: Path, examples: list[Example]) -> Iterator[tuple[int, list[_Word]]]:
    if not examples:
        return
    teacher = load_teacher(folder)
    if teacher is None:
        sample = tagger.scored_batches(examples[:: len(examples) // _SAMPLE + 1])
        squared_norms = torch.cat([features[batch.words].square().sum(dim=1) for batch, features, _ in sample])
        teacher = centred_on(tagger.student.classifier, squared_norms.mean())
    mu, rho = (values.to(tagger.device) for values in teacher)
    biases: dict[str, Any] = {"bias_mu": mu[:, -1], "bias_rho": rho[:, -1]}
    for batch, features, scores in tagger.scored_batches(examples):
        votes = vote(features, mu[:, :-1], rho[:, :-1], mask=batch.words, n_samples=MAX_SAMPLES, **biases)
        columns = tagger.head.decode(scores, batch.words), votes.token_frequency, _confidences(scores)
        for index, *row in zip(batch.ids.tolist(), *(column.tolist() for column in columns), strict=True):
            yield index, [_Word(tagger.labels[tag], *sure) for tag, *sure in zip(*row, strict=True) if tag >= 0]


def _confidences(scores: torch.Tensor) -> torch.Tensor:
    """Each word's top probability. In float32 most would be exactly 1, and Apple's GPUs have no float64."""
    return scores.cpu().double().softmax(dim=2).amax(dim=2)
