"""The loss that a run minimises. It can change during the run, by `--pretrain` and `--scheduled-sampling`."""

import json
import math
from pathlib import Path

import torch
from torch import Tensor

from tabs.data.schemes import continued, mark_spans
from tabs.errors import InputError
from tabs.models.batch import IGNORED
from tabs.models.heads.autoregressive import Autoregressive
from tabs.models.heads.base import Head
from tabs.models.heads.costs import NAMED_COSTS, Cost, Costs
from tabs.models.heads.losses import COST_LOSSES, SEQUENCE_LOSSES, TOKEN_LOSSES
from tabs.models.heads.softmax import Softmax
from tabs.training.settings import LossSettings

_PRETRAIN_SHARE = 0.5  # a loss that sees a few paths learns slowly from a random start
_SUBWORD_WEIGHT = 0.5  # of a word's later sub-words; 1 did not help transformers' pipeline on CoNLL-2003's dev set


class Objective:
    def __init__(self, head: Head, labels: list[str], settings: LossSettings, device: torch.device) -> None:
        self.labels_subwords = isinstance(head, Softmax)  # since transformers' pipeline reads their tags
        inner = map(continued, labels) if mark_spans(labels) else labels
        ids = [labels.index(tag) if tag in labels else IGNORED for tag in inner]
        self._inner_labels = torch.tensor(ids, device=device)
        self._head, self._settings, self._kind = head, settings, settings.loss or head.losses[0]
        head.check_loss(self._kind)
        self._cost: Cost = settings.cost or "hamming"
        if settings.cost is not None and self._kind not in COST_LOSSES:
            raise InputError(f"--cost applies to the losses {', '.join(COST_LOSSES)}, not to {self._kind}")
        if settings.n_best != LossSettings.n_best and self._kind not in SEQUENCE_LOSSES:
            raise InputError(f"--n-best applies to the losses {', '.join(SEQUENCE_LOSSES)}, not to {self._kind}")
        self.cost_matrix = None if self._cost in NAMED_COSTS else _read_costs(str(settings.cost), labels)
        if self.cost_matrix is not None:
            self._cost = torch.tensor(self.cost_matrix, device=device)
        costs = Costs(self._cost, head.num_tags, head.labels)
        if self._kind in TOKEN_LOSSES:
            costs.matrix(torch.empty(0))  # raises now if the cost is not one for single tokens
        self._pretrain = (
            _PRETRAIN_SHARE * (self._kind in SEQUENCE_LOSSES) if settings.pretrain is None else settings.pretrain
        )
        if settings.scheduled_sampling and not (isinstance(head, Autoregressive) and self._kind in TOKEN_LOSSES):
            raise InputError(f"--scheduled-sampling needs --head autoregressive and one of {', '.join(TOKEN_LOSSES)}")
        if settings.dynamic_oracle and not settings.scheduled_sampling:
            raise InputError("--dynamic-oracle needs --scheduled-sampling: without it, training meets no mistakes")
        if settings.dynamic_oracle and isinstance(head, Autoregressive):
            head.use_dynamic_oracle()

    def losses(self, scores: Tensor, labels: Tensor, progress: float) -> Tensor:
        """Each sentence's loss. `progress` is the share of the run that is done."""
        if isinstance(self._head, Autoregressive):
            self._head.sampling_rate = self._settings.scheduled_sampling * progress
        kind = self._kind if progress >= self._pretrain else None
        return self._head.loss(scores, labels, None, kind, "none", cost=self._cost, n_best=self._settings.n_best)

    def subword_labels(self, word_labels: Tensor) -> Tensor:
        """A sub-word that starts no word continues its word's entity, or repeats its plain tag."""
        return self._inner_labels[word_labels]

    def subword_losses(self, scores: Tensor, word_labels: Tensor, progress: float) -> Tensor:
        """Each later sub-word's loss, from `scores` of shape `[sub-words, tags]`."""
        return _SUBWORD_WEIGHT * self.losses(scores[:, None], self.subword_labels(word_labels)[:, None], progress)


def _read_costs(path: str, labels: list[str]) -> list[list[float]]:
    """A matrix from the JSON {"gold tag": {"predicted tag": cost}}. A mistake that is left out costs 1."""
    try:
        given = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"--cost {path}: neither {', '.join(NAMED_COSTS)} nor a file ({error.strerror})") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}:{getattr(error, 'lineno', 1)}: not JSON ({error})") from error
    if not isinstance(given, dict) or not all(isinstance(row, dict) for row in given.values()):
        raise InputError(f'{path}: expected {{"gold tag": {{"predicted tag": cost}}}}')
    for gold, row in given.items():
        for tag in (gold, *row):
            if tag not in labels:
                raise InputError(f"{path}: {tag!r} is not one of the tags, which are {', '.join(labels)}")
        for tag, cost in row.items():
            if not isinstance(cost, int | float) or not 0 <= cost < math.inf or (tag == gold and cost):
                rule = "a cost is a number from 0, and 0 for the right tag"
                raise InputError(f"{path}: {gold} as {tag} costs {cost!r}; {rule}")
    return [[float(given.get(gold, {}).get(tag, gold != tag)) for tag in labels] for gold in labels]
