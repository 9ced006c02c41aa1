"""A rehearsal before the clock starts, so that neither a budget nor the first run of a comparison pays for it."""

from dataclasses import replace

import torch

from tabs.data.batching import sorted_by_length
from tabs.models.batch import pack, token_counts
from tabs.models.hardware import autocast, without_cudnn_attention
from tabs.selection.scorer import ModelOutputs
from tabs.training.scan import scan
from tabs.training.setup import selection_for
from tabs.training.state import Training

_BATCHES = 8


def warm_up(training: Training) -> None:
    """Batches of all lengths, and a selection. The model and the random streams stay as they are."""
    tagger, (_, policy, settings), device = training.tagger, training.recipe, training.tagger.device
    longest_first = sorted(training.examples, key=lambda example: -len(example.encoded))
    sample = longest_first[:: max(1, len(longest_first) // (_BATCHES * settings.batch_size))]
    selection = selection_for(tagger, sample, replace(policy, epochs=2, budget=None), settings)
    parameters = [parameter for parameter in tagger.parameters() if parameter.requires_grad]
    buffers = [(buffer, buffer.clone()) for buffer in tagger.buffers()]
    encoder = tagger.student.quick_encoder
    counts = encoder.state_dict() if encoder else {}
    tagger.train()
    selection.clock.start()
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        for ids in sorted_by_length(range(len(sample)), token_counts(sample), settings.batch_size):
            batch = pack(sample, ids, device)
            with autocast(device, training.bf16), without_cudnn_attention():
                features = tagger(batch)
            scores = tagger.scores(features)
            with torch.no_grad():
                doubts = selection.scorer(ModelOutputs(features.detach(), scores.detach(), batch.labels), 0)
                selection.sampler.update(batch.ids, doubts)
            losses = training.objective.losses(scores, batch.labels, training.selection.progress.done)
            torch.autograd.grad(losses.sum(), parameters, allow_unused=True)
        selection.turn_epoch(scan(tagger, sample, training.bf16, training.world), device)
    for buffer, before in buffers:
        buffer.copy_(before)
    if encoder:
        encoder.load_state_dict(counts)
