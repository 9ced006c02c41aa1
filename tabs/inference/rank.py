"""Which unlabelled sentences are most worth labelling next."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from tabs.data.corpus import Sentence
from tabs.models.tagger import Tagger
from tabs.selection.teacher import centred_on, load_teacher
from tabs_kernels.vote import vote
from tabs_kernels.vote.problem import MAX_SAMPLES


def rank(tagger: Tagger, folder: Path, sentences: Sequence[Sentence]) -> list[dict[str, Any]]:
    """Most doubted first. The doubt is the number of words that a draw of the teacher is expected to tag otherwise."""
    filled = [at for at, sentence in enumerate(sentences) if sentence.tokens]
    examples, teacher = tagger.examples([sentences[at] for at in filled]), load_teacher(folder)
    if teacher is None and examples:
        sample = tagger.scored_batches(examples[:: len(examples) // 64 + 1])
        squared_norms = torch.cat([features[batch.words].square().sum(dim=1) for batch, features, _ in sample])
        teacher = centred_on(tagger.student.classifier, squared_norms.mean())
    listed = [
        {"sentence": at, "doubt": 0.0, "frequency": 1.0, "confidence": 1.0, "tokens": s.tokens}
        for at, s in enumerate(sentences)
    ]
    for batch, features, scores in tagger.scored_batches(examples):
        assert teacher is not None
        mu, rho = (values.to(tagger.device) for values in teacher)
        votes = vote(
            features,
            mu[:, :-1],
            rho[:, :-1],
            mask=batch.words,
            bias_mu=mu[:, -1],
            bias_rho=rho[:, -1],
            n_samples=MAX_SAMPLES,
        )
        doubts = (1 - votes.token_frequency).sum(dim=1)
        confidences = _confidences(scores, batch.words)
        columns = doubts.tolist(), votes.frequency.tolist(), confidences.tolist()
        for index, doubt, frequency, confidence in zip(batch.ids.tolist(), *columns, strict=True):
            listed[filled[index]] |= {"doubt": doubt, "frequency": frequency, "confidence": confidence}
    # Where all draws agree, the student's own confidence decides.
    return sorted(listed, key=lambda item: (-item["doubt"], item["confidence"]))


def _confidences(scores: torch.Tensor, words: torch.Tensor) -> torch.Tensor:
    """In float64, or most would be exactly 1; on the host, since Apple's GPUs have none."""
    return scores.cpu().double().softmax(dim=2).amax(dim=2).where(words.cpu(), 1).prod(dim=1)
