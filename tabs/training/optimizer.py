"""Adam, with larger steps for the layers that start from nothing."""

from typing import Any

import torch
from torch import Tensor

from tabs.models.hardware import total_norm
from tabs.models.tagger import Tagger
from tabs.selection.progress import Progress, scheduled_share
from tabs.training.settings import Recipe

# At the encoder's rate, a new classifier's weights would stay small for most of a short run.
_CLASSIFIER_BOOST = 10
_LARGEST_LOGIT_STEP = 2.0  # Adam moves a logit by about the rate times the width
_LEAST_HEAD_LR = 4e-3  # a head starts untrained, so it gets the rate of the BiLSTM, which does too
_LORA_BOOST = 10  # an adapter is a product of two small matrices, one of which starts at 0
_LARGEST_GRADIENT = 1.0  # the norm to clip at, as in transformers' Trainer


class Optimizer:
    def __init__(self, tagger: Tagger, recipe: Recipe, warmup_steps: int, words_per_batch: float) -> None:
        student, settings = tagger.student, recipe.training
        lr = settings.lr or student.learning_rate * (_LORA_BOOST if recipe.model.lora else 1)
        boosted = min(_CLASSIFIER_BOOST * lr, _LARGEST_LOGIT_STEP / student.classifier.in_features)
        classifier = set(student.classifier.parameters())
        encoder = [each for each in student.parameters() if each.requires_grad and each not in classifier]
        groups: list[dict[str, Any]] = [
            {"params": encoder, "peak": lr},
            {"params": list(student.classifier.parameters()), "peak": settings.classifier_lr or max(lr, boosted)},
            {"params": list(tagger.head.parameters()), "peak": max(lr, _LEAST_HEAD_LR)},
        ]
        self.adam = torch.optim.Adam([g for g in groups if g["params"]], betas=(0.9, settings.beta2), fused=True)
        self._parameters = [parameter for group in groups for parameter in group["params"]]
        self._schedule, self._warmup_steps = settings.schedule, warmup_steps
        # One divisor for all batches: a batch's own count would weigh the words of short sentences far more.
        self._words_per_batch = words_per_batch

    @property
    def rate(self) -> float:
        """The last step's learning rate for the encoder, or for the classifier if the encoder is frozen."""
        return self.adam.param_groups[0]["lr"]

    def step(self, summed_loss: Tensor, progress: Progress, by_policy: float = 1.0) -> None:
        """Runs the backward pass too. `by_policy` multiplies the learning rate, unless the schedule is constant."""
        (summed_loss / self._words_per_batch).backward()
        norm = total_norm([p.grad for p in self._parameters if p.grad is not None])
        # Fused Adam divides the gradients by this as it reads them, which spares clipping a pass of its own.
        self.adam.grad_scale = (norm / _LARGEST_GRADIENT).clamp(min=1)  # type: ignore[attr-defined]
        factor = scheduled_share(self._schedule, progress.done, progress.steps, self._warmup_steps)
        factor *= 1.0 if self._schedule == "constant" else by_policy
        for group in self.adam.param_groups:
            group["lr"] = group["peak"] * factor
        self.adam.step()
        self.adam.zero_grad()
