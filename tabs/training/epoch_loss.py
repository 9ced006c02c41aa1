"""The training loss of the epoch under way. It stays on the device until someone looks."""

import math

import torch
from torch import Tensor

from tabs.errors import InputError
from tabs.models.batch import Batch
from tabs.selection.distributed import World


class EpochLoss:
    def __init__(self, device: torch.device, world: World) -> None:
        self.totals, self._world = torch.zeros(2, device=device), world  # the loss and the words

    def add(self, losses: Tensor, batch: Batch) -> None:
        self.totals += torch.stack([losses.detach().sum(), (batch.labels >= 0).sum()])

    def per_word(self, epoch: int) -> float:
        """Call it in every process."""
        summed, words = self._world.sum(self.totals).tolist()
        if not math.isfinite(summed):
            raise diverged(summed, epoch)
        return summed / max(words, 1)


def diverged(loss: float, epoch: int) -> InputError:
    return InputError(f"the loss became {loss} in epoch {epoch}; start again with a lower --lr, or --precision fp32")
