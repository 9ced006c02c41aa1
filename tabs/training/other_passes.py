"""The passes of the student that are not training steps: fitting a new classifier, scanning, and warming up."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from tqdm import tqdm

from tabs.data.batching import for_inference, sorted_by_length
from tabs.models.batch import Example, pack, token_counts
from tabs.models.tagger import INFERENCE_TOKENS
from tabs.selection.linear_fit import FITTED_WORDS, fit_linear, set_weights
from tabs.selection.scorer import ModelOutputs
from tabs.selection.selection import Scan
from tabs.training.setup import Training, selection_for
from tabs.training.step import forward

_WARM_UP_BATCHES = 8  # they are spread over all lengths of sentence, since the kernels depend on the length


def fit_head(training: Training, shuffled: Sequence[Example]) -> None:
    """Fits a new classifier to a pretrained encoder's features, so that its first errors do not spoil the encoder."""
    classifier = training.tagger.student.classifier
    words = torch.tensor([len(example.labels) for example in shuffled[:FITTED_WORDS]]).cumsum(0)
    sample = shuffled[: int((words < FITTED_WORDS).sum()) + 1]
    scored = list(training.tagger.scored_batches(sample, training.bf16))
    features = torch.cat([part.features[part.batch.words] for part in scored]).float()
    labels = torch.cat([part.batch.labels[part.batch.words] for part in scored])
    set_weights(classifier, fit_linear(classifier, features, labels), training.world)


def scan(training: Training) -> Scan:
    """The student's outputs on every sentence. Nothing is computed unless the policy reads them."""
    world = training.world
    batches = world.own_part(for_inference(token_counts(training.examples), INFERENCE_TOKENS))
    for ids in tqdm(batches, desc="voting", leave=False, delay=1, disable=True if world.rank else None):
        batch, features, scores = training.tagger.scored(training.examples, ids, training.bf16)
        yield batch.ids, ModelOutputs(features, scores, batch.labels)


def warm_up(training: Training) -> None:
    """Rehearses a short epoch, so that loading the kernels counts against neither a budget nor a comparison.

    The model and the random streams stay as they are.
    """
    tagger, (_, policy, settings), device = training.tagger, training.recipe, training.tagger.device
    longest_first = sorted(training.examples, key=lambda example: -len(example.encoded))
    sample = longest_first[:: max(1, len(longest_first) // (_WARM_UP_BATCHES * settings.batch_size))]
    selection = selection_for(tagger, sample, replace(policy, epochs=2, budget=None), settings)
    rehearsal = replace(training, examples=sample, selection=selection, encoder=tagger)
    parameters = [parameter for parameter in tagger.parameters() if parameter.requires_grad]
    buffers = [(buffer, buffer.clone()) for buffer in tagger.buffers()]
    encoder = tagger.student.quick_encoder
    counts = encoder.state_dict() if encoder else {}
    tagger.train()
    selection.clock.start()
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        for ids in sorted_by_length(range(len(sample)), token_counts(sample), settings.batch_size):
            loss, _, _ = forward(rehearsal, pack(sample, ids, device))
            torch.autograd.grad(loss, parameters, allow_unused=True)
        selection.turn_epoch(scan(rehearsal), device)
    for buffer, before in buffers:
        buffer.copy_(before)
    if encoder:
        encoder.load_state_dict(counts)
