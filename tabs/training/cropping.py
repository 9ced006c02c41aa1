"""Cuts a selected sentence down to the words that the teacher doubted, and some context around them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tabs.data.corpus import Sentence
from tabs.models.tagger import Example, Tagger, positions
from tabs.selection.world import World
from tabs_kernels.tensors import sent_to

_CONTEXT = 4  # words on either side
_UNSEEN = -1


class Crops:
    def __init__(self, tagger: Tagger, sentences: Sequence[Sentence], examples: list[Example]) -> None:
        self._tagger, self._sentences, self._whole = tagger, sentences, examples
        self._words = torch.tensor([len(sentence.tokens) for sentence in sentences])
        self._whole_lengths = positions(examples)
        self._spans = torch.stack([torch.zeros_like(self._words), self._words], dim=1)  # [sentences, start and end]
        self._fresh = torch.full_like(self._spans, _UNSEEN, device=tagger.device)
        self.examples, self.starts = examples, torch.zeros_like(self._words)  # of the epoch under way

    def prepare(self, chosen: list[int]) -> np.ndarray:
        """Cuts an epoch's sentences, and returns every sentence's number of positions."""
        is_cut = (self._spans[:, 1] - self._spans[:, 0] < self._words).numpy()
        cut = [index for index in chosen if is_cut[index]]
        spans = [
            _with_whole_entities(self._sentences[index].tags, *span)
            for index, span in zip(cut, self._spans[cut].tolist(), strict=True)
        ]
        words = [self._sentences[index].tokens[span] for index, span in zip(cut, spans, strict=True)]
        self.examples, lengths = list(self._whole), self._whole_lengths.copy()
        for index, span, encoded in zip(cut, spans, self._tagger.student.encode(words), strict=True):
            self.examples[index], lengths[index] = Example(encoded, self._whole[index].labels[span]), len(encoded)
        self.starts = torch.zeros_like(self._words)
        self.starts[cut] = torch.tensor([span.start for span in spans], dtype=torch.int64)
        return lengths

    def add(self, indices: list[int], doubted: Tensor) -> None:
        """`doubted` is `[batch, words]`. A sentence without a doubt comes back whole."""
        rows = torch.tensor(indices)
        rows, starts, words = sent_to(torch.stack([rows, self.starts[rows], self._words[rows]]), doubted.device)
        start = starts + doubted.byte().argmax(dim=1) - _CONTEXT
        end = starts + doubted.shape[1] - doubted.flip(1).byte().argmax(dim=1) + _CONTEXT
        any_doubt = doubted.any(dim=1)
        self._fresh[rows] = torch.stack([start.clamp(min=0) * any_doubt, end.minimum(words).where(any_doubt, words)], 1)

    def end_epoch(self, world: World) -> None:
        fresh = world.max(self._fresh).cpu()
        self._spans = torch.where(fresh == _UNSEEN, self._spans, fresh)
        self._fresh.fill_(_UNSEEN)

    def state_dict(self) -> dict[str, Tensor]:
        return {"spans": self._spans, "fresh": self._fresh.cpu()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._spans, self._fresh = state["spans"], state["fresh"].to(self._fresh.device)


def _with_whole_entities(tags: Sequence[str], start: int, end: int) -> slice:
    while start > 0 and tags[start].startswith("I-"):
        start -= 1
    while end < len(tags) and tags[end].startswith("I-"):
        end += 1
    return slice(start, end)
