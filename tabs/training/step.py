"""One step of training. Only a scan makes it wait for the device."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from tabs.models.batch import Batch
from tabs.models.hardware import autocast, without_cudnn_attention
from tabs.models.packed.tokens import PackedCall
from tabs.selection.in_batch import Labelled
from tabs.selection.scorer import ModelOutputs
from tabs.training.state import Training

_VOTING = 1  # purpose of the random stream


def step(training: Training, batch: Batch) -> None:
    selection, device = training.selection, training.tagger.device
    scorer, sampler, progress = selection.scorer, selection.sampler, selection.progress
    selected_before = training.in_batch and training.in_batch.selecting_steps

    has_subwords = training.objective.labels_subwords and batch.subwords.numel() > 0
    with autocast(device, training.bf16), without_cudnn_attention():
        if has_subwords:
            tokens, rows, words = batch.subwords
            features, subword_features = _with_subwords(training, batch, tokens, batch.labels[rows, words])
        else:
            features = _features(training, batch, lambda: batch.labels)  # [sentences, words, hidden]
    scores = training.tagger.scores(features)  # [sentences, words, tags]

    weights = None
    if training.in_batch and training.in_batch.selecting_steps == selected_before:
        sampler.doubt(batch.ids)  # where selection does not pay, no sentence is dropped either
    else:
        with selection.select_time.running(device, counted=scorer.reads_batches), torch.no_grad():
            doubts = scorer(ModelOutputs(features.detach(), scores.detach(), batch.labels), progress.steps)
            weights = sampler.weights(batch.ids, doubts)
            sampler.update(batch.ids, doubts)
            training.crops.update(batch, doubts)

    losses = training.objective.losses(scores, batch.labels, progress.done)  # [sentences]
    loss = losses.sum() if weights is None else losses @ weights
    if has_subwords:
        subword_scores = training.tagger.scores(subword_features)  # [sub-words, tags]
        more = training.objective.subword_losses(subword_scores, batch.labels[rows, words], progress.done)
        loss = loss + (more.sum() if weights is None else more @ weights[rows])
    training.optimizer.step(loss, progress)

    training.loss.add(losses, batch)
    training.margins.add(batch, scores, progress.record.epoch)


def _with_subwords(training: Training, batch: Batch, tokens: Tensor, word_labels: Tensor) -> tuple[Tensor, Tensor]:
    """The words' features, and `[tokens, hidden]` for these. The encoder takes them all for one sentence's words."""

    def labels() -> Tensor:
        return torch.cat([batch.labels[batch.words], training.objective.subword_labels(word_labels)])[None]

    places = torch.cat([batch.first_tokens, tokens])
    as_words = batch._replace(first_tokens=places, words=torch.ones_like(places, dtype=torch.bool)[None])
    of_words, of_tokens = _features(training, as_words, labels).squeeze(0).split([len(batch.first_tokens), len(tokens)])
    return batch.by_sentence(of_words), of_tokens


def _features(training: Training, batch: Batch, labels: Callable[[], Tensor]) -> Tensor:
    def labelled() -> Labelled:
        return Labelled(labels(), batch.by_sentence(batch.first_tokens[:, None]).squeeze(-1))

    return training.encoder(batch, partial(_selected_states, training, labelled))


def _selected_states(training: Training, labelled: Callable[[], Labelled], call: PackedCall) -> Tensor | None:
    if training.in_batch is None:
        return None
    selection, crops = training.selection, training.recipe.training.crop
    seed = selection.sampler.streams.seed_for(_VOTING, selection.progress.steps)
    with selection.select_time.running(training.tagger.device):
        chosen = training.in_batch.choose(call, labelled, selection.scorer, seed, whole_sentences=not crops)
    return None if chosen is None else chosen.states()
