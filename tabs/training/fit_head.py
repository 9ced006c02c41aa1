"""Fits a new classifier to a pretrained encoder's features, so that the first steps need not bend the encoder to it."""

from collections.abc import Sequence

import torch

from tabs.data.batching import for_inference
from tabs.models.batch import Example, token_counts
from tabs.models.tagger import INFERENCE_TOKENS, Tagger
from tabs.selection.distributed import World
from tabs.selection.linear_fit import FITTED_WORDS, fit_linear, set_weights


def fit_head(tagger: Tagger, shuffled: Sequence[Example], bf16: bool, world: World) -> None:
    words = torch.tensor([len(example.labels) for example in shuffled[:FITTED_WORDS]]).cumsum(0)
    sample = shuffled[: int((words < FITTED_WORDS).sum()) + 1]
    scored = [tagger.scored(sample, ids, bf16) for ids in for_inference(token_counts(sample), INFERENCE_TOKENS)]
    features = torch.cat([part.features[part.batch.words] for part in scored]).float()
    labels = torch.cat([part.batch.labels[part.batch.words] for part in scored])

    set_weights(tagger.student.classifier, fit_linear(tagger.student.classifier, features, labels), world)
