"""One step of training. It waits for the device only where the backward pass is sampled."""

import math

import torch
from torch import Tensor

from tabs.errors import InputError
from tabs.models.batch import Batch
from tabs.models.hardware import autocast
from tabs.selection.scorer import ModelOutputs
from tabs.training.setup import Training
from tabs_kernels.encoder import without_cudnn_attention


def step(training: Training, batch: Batch) -> None:
    progress = training.selection.progress
    loss, sentence_losses, scores = forward(training, batch)
    training.optimizer.step(loss, progress, training.selection.rate_factor)

    training.loss_totals.add_(torch.stack([sentence_losses.detach().sum(), (batch.labels >= 0).sum()]))
    training.margins.add(batch, scores, progress.record.epoch)


def forward(training: Training, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """Runs the student and the teacher. Returns the loss to minimise, each sentence's own loss, and the scores."""
    selection, device = training.selection, training.tagger.device
    scorer, sampler, progress = selection.scorer, selection.sampler, selection.progress

    has_subwords = training.objective.labels_subwords and batch.subwords.numel() > 0
    with autocast(device, training.bf16), without_cudnn_attention():
        if has_subwords:
            tokens, rows, words = batch.subwords
            word_labels = batch.labels[rows, words]
            features, subword_features = _with_subwords(training, batch, tokens)
        else:
            features = training.encoder(batch)  # [sentences, words, hidden]
    scores = training.tagger.scores(features)  # [sentences, words, tags]

    with selection.select_time.running(device, counted=scorer.reads_batches), torch.no_grad():
        doubts = scorer(ModelOutputs(features.detach(), scores.detach(), batch.labels), progress.steps)
        weights = sampler.weights(batch.ids_on_device, doubts)
        sampler.update(batch.ids_on_device, doubts)

    losses = training.objective.losses(scores, batch.labels, progress.done)  # [sentences]
    loss = losses.sum() if weights is None else losses @ weights
    if has_subwords:
        subword_scores = training.tagger.scores(subword_features)  # [sub-words, tags]
        more = training.objective.subword_losses(subword_scores, word_labels, progress.done)
        loss = loss + (more.sum() if weights is None else more @ weights[rows])
    return loss, losses, scores


def _with_subwords(training: Training, batch: Batch, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """The features of the words and of these further `tokens`, from one pass that treats them all as words."""
    places = torch.cat([batch.first_tokens, tokens])
    as_words = batch._replace(first_tokens=places, words=torch.ones_like(places, dtype=torch.bool)[None])
    of_words, of_tokens = training.encoder(as_words).squeeze(0).split([len(batch.first_tokens), len(tokens)])
    return batch.by_sentence(of_words), of_tokens


def epoch_loss(training: Training) -> float:
    """The loss per word so far in this epoch. It waits for the device, and every process must call it."""
    summed, words = training.world.sum(training.loss_totals).tolist()
    if not math.isfinite(summed):
        raise diverged(training, summed)
    return summed / max(words, 1)


def diverged(training: Training, loss: float) -> InputError:
    epoch = len(training.epochs) + 1
    return InputError(f"the loss became {loss} in epoch {epoch}; start again with a lower --lr, or --precision fp32")
