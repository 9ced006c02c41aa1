"""An epoch sampler chooses each epoch's sentences from a scorer's doubts. It never sees the model."""

from collections.abc import Hashable, Iterable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from tabs.selection.distributed import Streams, World
from tabs.selection.scorer import Doubts

_SHUFFLING = 0  # purpose of the random stream


class Choice(NamedTuple):
    chosen: Tensor  # [sentences], bool
    unsure: int = 0
    disagreeing: int = 0
    revisited: int = 0


class EpochSampler:
    """Trains on everything, and is the base of the others. What a sampler remembers lives in `state`, and is saved."""

    needs_scan: ClassVar[bool] = False  # whether the student runs on the whole corpus between epochs
    reads_ids: ClassVar[bool] = False  # whether it must know which sentences a training batch holds
    reads_pulls: ClassVar[bool] = False  # whether it reads `Doubts.pulls`
    weighs_losses: ClassVar[bool] = False
    default_keep: ClassVar[float | None] = None  # None: `keep` does not apply

    def __init__(self, sentences: int, keep: float | None, streams: Streams, world: World) -> None:
        self.sentences, self.streams, self.world = sentences, streams, world
        self.keep = keep or self.default_keep or 1.0
        self.chosen = torch.zeros(sentences, dtype=torch.bool)  # the sentences of the current epoch
        self.state: dict[str, Tensor] = self._first_state()

    def note_copies(self, first_copies: Tensor) -> None:
        """Takes, for each sentence, the index of the first one with the same tokens. See `find_copies`."""

    def update(self, ids: Tensor, doubts: Doubts) -> None:
        """Takes in the doubts about some sentences."""

    def doubt(self, ids: Tensor) -> None:
        """Keeps these sentences in the next epoch, since their verdicts may have been those of other sentences."""

    def weights(self, ids: Tensor, doubts: Doubts) -> Tensor | None:
        """Returns a weight for each sentence's loss, or None if all count alike."""
        return None

    def rate_factor(self, chosen: int) -> float:
        """What the learning rate is multiplied by, in an epoch of so many sentences."""
        return 1.0

    def share(self) -> None:
        """Pools what the processes have seen. Called by all of them, before `choose` and before saving."""

    def choose(self, epoch: int, progress: float) -> Choice:
        """The sentences of an epoch, counted from 0. Every process must give the same answer."""
        return Choice(torch.ones(self.sentences, dtype=torch.bool))

    def shuffled(self, epoch: int) -> Tensor:
        """The chosen sentences, in that epoch's order."""
        ids = self.chosen.nonzero().squeeze(1)
        return ids[torch.randperm(len(ids), generator=self.streams.generator(_SHUFFLING, epoch))]

    def _first_state(self) -> dict[str, Tensor]:
        return {}

    def _per_sentence(self, name: str, device: torch.device) -> Tensor:
        """Moves a table of the state to the batches' device, so that writing to it does not make the host wait."""
        self.state[name] = self.state[name].to(device)
        return self.state[name]


def find_copies(contents: Iterable[Hashable]) -> Tensor:
    """Returns, for each sentence, the index of the first one with the same content."""
    firsts: dict[Hashable, int] = {}
    return torch.tensor([firsts.setdefault(content, at) for at, content in enumerate(contents)])
