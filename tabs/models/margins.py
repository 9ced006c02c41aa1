"""How each training label fared while the student learnt. A wrong label loses for long before it is memorised."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from tabs import state_file, storage
from tabs.data.corpus import Sentence

_FILE, _VERSION = "margins.safetensors", 1
_VISITS = 4  # later ones mostly show memorising


def margins_of(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each label's lead over the best other tag, and that tag."""
    labels = labels.clamp(min=0)[..., None]
    best_other = scores.scatter(-1, labels, -torch.inf).max(dim=-1)
    return scores.gather(-1, labels).squeeze(-1) - best_other.values, best_other.indices


class Margins:
    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self._starts = torch.tensor([0, *lengths], device=device).cumsum(0)
        words = sum(lengths) + 1  # the last takes what padding and late visits write
        self._sums = torch.zeros(words, device=device)
        self._rivals = torch.zeros(words, dtype=torch.int32, device=device)
        self._visits = torch.zeros(len(lengths), dtype=torch.int32, device=device)

    @torch.no_grad()
    def add(self, indices: list[int], scores: Tensor, labels: Tensor) -> None:
        rows = torch.tensor(indices).to(scores.device, non_blocking=True)
        early = self._visits[rows] < _VISITS
        places = self._starts[rows, None] + torch.arange(labels.shape[1], device=rows.device)
        places = places.where((labels >= 0) & early[:, None], len(self._sums) - 1)
        margins, rivals = margins_of(scores, labels)
        self._sums[places] += margins
        self._rivals[places] = rivals.int()
        self._visits[rows] += early

    def pool(self, total: Callable[[Tensor], Tensor], largest: Callable[[Tensor], Tensor]) -> None:
        """Joins what several processes saw."""
        self._sums, self._visits, self._rivals = total(self._sums), total(self._visits), largest(self._rivals)

    def save(self, folder: Path, sentences: Sequence[Sentence]) -> None:
        """Sentences are named by a hash, so the file holds none of the corpus's text."""
        visits = self._visits.repeat_interleave(self._starts.diff())
        state = {
            "format_version": _VERSION,
            "keys": torch.tensor([_key(sentence) for sentence in sentences]),
            "starts": self._starts,
            "margins": (self._sums[:-1] / visits).half(),  # NaN where training never came
            "rivals": self._rivals[:-1].short(),
        }
        state_file.save(folder / _FILE, state)


def recorded_margins(folder: Path, sentences: Sequence[Sentence]) -> dict[int, tuple[Tensor, Tensor]]:
    """For each sentence that the model was trained on with these very tags, its mean margins and their rivals."""
    if not (folder / _FILE).is_file():
        return {}
    saved = state_file.load(folder / _FILE)
    storage.check_version(saved, _VERSION, str(folder / _FILE))
    lengths = saved["starts"].diff().tolist()
    pairs = zip(saved["margins"].float().split(lengths), saved["rivals"].split(lengths), strict=True)
    by_key = dict(zip(saved["keys"].tolist(), pairs, strict=True))
    found = {index: by_key.get(_key(sentence)) for index, sentence in enumerate(sentences)}
    return {index: pair for index, pair in found.items() if pair is not None and not pair[0].isnan().any()}


def _key(sentence: Sentence) -> int:
    text = "\0".join([*sentence.tokens, *sentence.tags]).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.sha256(text).digest()[:8], "little", signed=True)
