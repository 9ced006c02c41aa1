"""Adam, with larger steps for the layers that start from nothing."""

from typing import Any

import torch

from tabs.models.tagger import Tagger
from tabs.training.settings import TrainingSettings

# At the encoder's rate a new classifier stays small for most of a short run, and the encoder must bend to suit it.
_CLASSIFIER_BOOST = 10
_LARGEST_LOGIT_STEP = 2.0  # Adam moves a logit by about the rate times the width
_LEAST_HEAD_LR = 4e-3


def build_optimizer(tagger: Tagger, settings: TrainingSettings) -> torch.optim.Adam:
    student = tagger.student
    lr = settings.lr or student.learning_rate
    boosted = min(_CLASSIFIER_BOOST * lr, _LARGEST_LOGIT_STEP / student.classifier.in_features)
    classifier = set(student.classifier.parameters())
    groups: list[dict[str, Any]] = [
        {"params": [each for each in student.parameters() if each.requires_grad and each not in classifier], "lr": lr},
        {"params": list(student.classifier.parameters()), "lr": settings.classifier_lr or max(lr, boosted)},
        {"params": list(tagger.head.parameters()), "lr": max(lr, _LEAST_HEAD_LR)},
    ]
    return torch.optim.Adam([group for group in groups if group["params"]], fused=True)
