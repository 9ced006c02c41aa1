"""One step of training. Nothing in it waits for the device."""

import torch
from torch import Tensor, nn

from tabs.models.batch import Batch
from tabs.models.hardware import autocast, without_cudnn_attention
from tabs.selection.judge import Doubts, Evidence
from tabs.training.state import Training
from tabs_kernels.tensors import sent_to


def step(training: Training, batch: Batch) -> None:
    selection, device = training.selection, training.tagger.device
    judge, plan, progress = selection.judge, selection.plan, selection.progress

    has_subwords = training.objective.labels_subwords and batch.subwords.numel() > 0
    with autocast(device, training.bf16), without_cudnn_attention():
        if has_subwords:
            tokens, rows, words = sent_to(batch.subwords, device)
            features, subword_features = _features_with(training.encoder, batch, tokens)
        else:
            features = training.encoder(batch)  # [sentences, words, hidden]
    scores = training.tagger.scores(features)  # [sentences, words, tags]

    with selection.select_time.running(device, counted=judge.reads_batches), torch.no_grad():
        evidence = Evidence(features.detach(), scores.detach(), batch.labels)
        doubts = Doubts() if plan.is_gated else judge(evidence, progress.steps)
        weights = plan.weights(batch.ids, doubts)
        plan.update(batch.ids, doubts)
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


def _features_with(encoder: nn.Module, batch: Batch, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """The words' features, and `[tokens, hidden]` for these. The encoder takes them all for one sentence's words."""
    places = torch.cat([batch.first_tokens, tokens])
    features = encoder(batch._replace(first_tokens=places, words=torch.ones_like(places, dtype=torch.bool)[None]))
    of_words, of_tokens = features.squeeze(0).split([len(batch.first_tokens), len(tokens)])
    return batch.by_sentence(of_words), of_tokens
