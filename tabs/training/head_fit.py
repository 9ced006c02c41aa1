"""Fits a new classifier to a pretrained encoder's features, so that the first steps need not bend the encoder to it."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from tabs.data.batching import for_inference
from tabs.models.batch import Example, token_counts
from tabs.models.tagger import INFERENCE_TOKENS, Tagger
from tabs.selection.world import World

_WORDS = 4000
_RIDGE = 2e-3
_ITERATIONS = 40


def fit_head(tagger: Tagger, shuffled: Sequence[Example], bf16: bool, world: World) -> None:
    words = torch.tensor([len(example.labels) for example in shuffled[:_WORDS]]).cumsum(0)
    sample = shuffled[: int((words < _WORDS).sum()) + 1]
    scored = [tagger.scored(sample, ids, bf16) for ids in for_inference(token_counts(sample), INFERENCE_TOKENS)]
    features = torch.cat([part.features[part.batch.words] for part in scored]).float()
    labels = torch.cat([part.batch.labels[part.batch.words] for part in scored])

    classifier = tagger.student.classifier
    fitted = [torch.zeros_like(parameter, requires_grad=True) for parameter in classifier.parameters()]
    solver = torch.optim.LBFGS(fitted, max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def misfit() -> Tensor:
        solver.zero_grad()
        # The bias too, or that of a tag which the sample lacks would fall for ever.
        penalty = _RIDGE * sum(part.square().sum() for part in fitted)
        loss = functional.cross_entropy(functional.linear(features, *fitted), labels) + penalty
        loss.backward()
        return loss

    solver.step(misfit)
    shared = world.from_first([part.detach().cpu() for part in fitted])
    with torch.no_grad():
        for parameter, value in zip(classifier.parameters(), shared, strict=True):
            parameter.copy_(value)
