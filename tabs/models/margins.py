"""Records each training label's margin, for `tabs audit`. A wrong label scores low until it is memorised."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tabs.data.corpus import Sentence
from tabs.data.splits.overlap import tagged_key
from tabs.models.batch import Batch
from tabs.models.records import Record

_FIRST_EPOCH_WEIGHT = 0.01  # its margins mostly show how early a sentence came
_VISITS = 3  # that count after the first epoch; later ones mostly show what the model has memorised


def margins_of(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each label's lead over the best other tag, and that tag."""
    labels = labels.clamp(min=0)[..., None]
    best_other = scores.scatter(-1, labels, -torch.inf).max(dim=-1)
    return scores.gather(-1, labels).squeeze(-1) - best_other.values, best_other.indices


class Margins:
    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self._starts = torch.tensor([0, *lengths], device=device).cumsum(0)
        words = sum(lengths) + 1  # the extra one absorbs the writes of padding and of later visits
        self._sums = torch.zeros(words, device=device)
        self._rivals = torch.zeros(words, dtype=torch.int32, device=device)
        self._visits = torch.zeros(words, device=device)

    @torch.no_grad()
    def add(self, batch: Batch, scores: Tensor, epoch: int) -> None:
        """Epochs count from 1."""
        labels = batch.labels
        places = self._starts[batch.ids_on_device, None] + torch.arange(labels.shape[1], device=labels.device)
        places = places.clamp(max=len(self._sums) - 1)
        visits = self._visits[places]
        places = places.where((labels >= 0) & (visits < _VISITS), len(self._sums) - 1)
        margins, rivals = margins_of(scores, labels)
        weight = _FIRST_EPOCH_WEIGHT if epoch == 1 else 1.0
        self._sums.index_add_(0, places.flatten(), margins.flatten(), alpha=weight)
        self._rivals[places] = rivals.int()
        self._visits[places] = visits + weight

    def pool(self, total: Callable[[Tensor], Tensor], largest: Callable[[Tensor], Tensor]) -> None:
        """Combines the margins of all processes."""
        self._sums, self._visits, self._rivals = total(self._sums), total(self._visits), largest(self._rivals)

    def state_dict(self) -> dict[str, Tensor]:
        return {"sums": self._sums.cpu(), "rivals": self._rivals.cpu(), "visits": self._visits.cpu()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        device = self._sums.device
        self._sums, self._rivals, self._visits = (state[name].to(device) for name in ("sums", "rivals", "visits"))

    def record(self, sentences: Sequence[Sentence]) -> Record:
        """Sentences are named by a hash."""
        return {
            "keys": torch.tensor([tagged_key(sentence.tokens, sentence.tags) for sentence in sentences]),
            "starts": self._starts,
            "margins": (self._sums / self._visits)[:-1].half(),  # NaN for a word that was never trained on
            "rivals": self._rivals[:-1].short(),
        }


def recorded_margins(saved: Record | None, sentences: Sequence[Sentence]) -> dict[int, tuple[Tensor, Tensor]]:
    """For each sentence that the model was trained on with these very tags, its mean margins and their rivals."""
    if saved is None:
        return {}
    lengths = saved["starts"].diff().tolist()
    pairs = zip(saved["margins"].float().split(lengths), saved["rivals"].split(lengths), strict=True)
    by_key = dict(zip(saved["keys"].tolist(), pairs, strict=True))
    found = {index: by_key.get(tagged_key(one.tokens, one.tags)) for index, one in enumerate(sentences)}
    return {index: pair for index, pair in found.items() if pair is not None and not pair[0].isnan().any()}
