"""One step of training. Only a scan makes it wait for the device."""

from collections.abc import Callable

import torch
from torch import Tensor

from tabs.models.batch import Batch
from tabs.models.hardware import autocast, without_cudnn_attention
from tabs.models.packed.tokens import PackedCall
from tabs.selection.in_batch import Labelled, is_annealing, is_too_small
from tabs.selection.scorer import UNSURE, Doubts, ModelOutputs
from tabs.training.state import Training

_VOTING = 1  # purpose of the random stream


def step(training: Training, batch: Batch) -> None:
    selection, device = training.selection, training.tagger.device
    scorer, sampler, progress = selection.scorer, selection.sampler, selection.progress

    has_subwords = training.objective.labels_subwords and batch.subwords.numel() > 0
    with autocast(device, training.bf16), without_cudnn_attention():
        if has_subwords:
            tokens, rows, words = batch.subwords
            word_labels = batch.labels[rows, words]
            features, subword_features, selected = _with_subwords(training, batch, tokens, word_labels)
        else:
            features, selected = _features(training, batch, lambda: batch.labels)  # [sentences, words, hidden]
    scores = training.tagger.scores(features)  # [sentences, words, tags]

    ids, weights = batch.origins[0], None
    if training.in_batch and not selected:  # where selection does not pay, no sentence is dropped either
        sampler.update(ids, Doubts(torch.full_like(ids, UNSURE, dtype=torch.int8)))
    else:
        with selection.select_time.running(device, counted=scorer.reads_batches), torch.no_grad():
            doubts = scorer(ModelOutputs(features.detach(), scores.detach(), batch.labels), progress.steps)
            weights = sampler.weights(ids, doubts)
            sampler.update(ids, doubts)
            training.crops.update(batch, doubts)

    losses = training.objective.losses(scores, batch.labels, progress.done)  # [sentences]
    loss = losses.sum() if weights is None else losses @ weights
    if has_subwords:
        subword_scores = training.tagger.scores(subword_features)  # [sub-words, tags]
        more = training.objective.subword_losses(subword_scores, word_labels, progress.done)
        loss = loss + (more.sum() if weights is None else more @ weights[rows])
    training.optimizer.step(loss, progress)

    training.loss.add(losses, batch)
    training.margins.add(batch, scores, progress.record.epoch)


def _with_subwords(
    training: Training, batch: Batch, tokens: Tensor, word_labels: Tensor
) -> tuple[Tensor, Tensor, bool]:
    """The words' features, and `[tokens, hidden]` for these. The encoder takes them all for one sentence's words."""

    def labels() -> Tensor:
        return torch.cat([batch.labels[batch.words], training.objective.subword_labels(word_labels)])[None]

    places = torch.cat([batch.first_tokens, tokens])
    as_words = batch._replace(first_tokens=places, words=torch.ones_like(places, dtype=torch.bool)[None])
    features, selected = _features(training, as_words, labels)
    of_words, of_tokens = features.squeeze(0).split([len(batch.first_tokens), len(tokens)])
    return batch.by_sentence(of_words), of_tokens, selected


def _features(training: Training, batch: Batch, labels: Callable[[], Tensor]) -> tuple[Tensor, bool]:
    """The words' features, and whether `auto` chose among the tokens that get gradients."""
    selection, in_batch, chosen = training.selection, training.in_batch, None
    corpus_size, whole_sentences = len(training.examples), not training.recipe.training.crop
    if in_batch is None or is_too_small(corpus_size) or is_annealing(selection.progress):
        return training.encoder(batch), False

    def labelled() -> Labelled:
        return Labelled(labels(), batch.by_sentence(batch.first_tokens[:, None]).squeeze(-1))

    def select(call: PackedCall) -> Tensor | None:
        nonlocal chosen
        seed = selection.sampler.streams.seed_for(_VOTING, selection.progress.steps)
        with selection.select_time.running(training.tagger.device):
            chosen = in_batch.choose(call, labelled, selection.scorer, seed, corpus_size, whole_sentences)
        return None if chosen is None else chosen.states()

    return training.encoder(batch, select), chosen is not None
