"""The epoch that did best on dev."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tabs.models.tagger import Tagger
from tabs.selection.scorer import Scorer


def best_epoch(epochs: Sequence[dict[str, Any]]) -> int:
    """From 1; among equals, the first."""
    return max(epochs, key=lambda epoch: epoch["dev_f1"])["epoch"]


def out_of_patience(epochs: Sequence[dict[str, Any]], patience: int | None) -> bool:
    return patience is not None and bool(epochs) and len(epochs) - best_epoch(epochs) >= patience


class Best:
    """A copy, on the host, of what learns: the student's weights, and the teacher that suits them."""

    def __init__(self) -> None:
        self.state: dict[str, dict[str, Tensor]] = {}

    def remember(self, tagger: Tagger, scorer: Scorer) -> None:
        learning = {name: parameter for name, parameter in tagger.named_parameters() if parameter.requires_grad}
        self.state = {"weights": _copied(learning), "judge": _copied(scorer.state)}

    @torch.no_grad()
    def put_back(self, tagger: Tagger, scorer: Scorer) -> None:
        for name, value in self.state["weights"].items():
            tagger.get_parameter(name).copy_(value)
        scorer.load(self.state["judge"])


def _copied(values: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: value.detach().to("cpu", copy=True) for name, value in values.items()}
