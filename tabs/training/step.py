"""One step of training. Nothing in it waits for the device."""

import torch

from tabs.models.batch import Batch
from tabs.models.hardware import autocast, without_cudnn_attention
from tabs.selection.judge import Doubts, Evidence
from tabs.training.state import Training


def step(training: Training, batch: Batch) -> None:
    selection, device = training.selection, training.tagger.device
    judge, plan, progress = selection.judge, selection.plan, selection.progress

    with autocast(device, training.bf16), without_cudnn_attention():
        features = training.encoder(batch)  # [sentences, words, hidden]
    scores = training.tagger.scores(features)  # [sentences, words, tags]

    with selection.select_time.running(device, counted=judge.reads_batches), torch.no_grad():
        evidence = Evidence(features.detach(), scores.detach(), batch.labels)
        doubts = Doubts() if plan.is_gated else judge(evidence, progress.steps)
        weights = plan.weights(batch.ids, doubts)
        plan.update(batch.ids, doubts)
        training.crops.update(batch, doubts)

    losses = training.objective.losses(scores, batch.labels, progress.done)  # [sentences]
    training.optimizer.step(losses.sum() if weights is None else losses @ weights, progress)

    training.loss.add(losses, batch)
    training.margins.add(batch, scores, progress.record.epoch)
