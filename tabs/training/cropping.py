"""Cuts a selected sentence down to the words that the teacher doubted, and some context around them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tabs.data.corpus import Sentence
from tabs.models.batch import Batch, Example
from tabs.models.tagger import Tagger
from tabs.selection.distributed import World
from tabs.selection.scorer import Doubts

_CONTEXT = 4  # words on either side
_UNSEEN = -1


class Span(NamedTuple):
    sentence: int
    start: int
    end: int


def _cut(
    tagger: Tagger, sentences: Sequence[Sentence], whole: Sequence[Example], spans: Sequence[Span]
) -> list[Example]:
    encoded = tagger.student.encode([sentences[index].tokens[start:end] for index, start, end in spans])
    return [
        Example(words, whole[index].labels[start:end], start)
        for (index, start, end), words in zip(spans, encoded, strict=True)
    ]


class Crops:
    """Under `scanless`, a sentence is cut by the doubts of its last visit, to one span."""

    def __init__(self, tagger: Tagger, sentences: Sequence[Sentence], examples: list[Example], enabled: bool) -> None:
        self._tagger, self._sentences, self._whole, self.enabled = tagger, sentences, examples, enabled
        self._words = torch.tensor([len(sentence.tokens) for sentence in sentences])
        self._words_on_device = self._words.to(tagger.device)
        self._spans = torch.stack([torch.zeros_like(self._words), self._words], dim=1)  # [sentences, start and end]
        self._fresh = torch.full_like(self._spans, _UNSEEN, device=tagger.device)

    def examples(self, chosen: list[int]) -> list[Example]:
        """The corpus, with the chosen sentences cut."""
        is_cut = (self._spans[:, 1] - self._spans[:, 0] < self._words).numpy()
        ids = [index for index in chosen if is_cut[index]]
        spans = [
            Span(index, *_with_whole_entities(self._sentences[index].tags, *span))
            for index, span in zip(ids, self._spans[ids].tolist(), strict=True)
        ]
        examples = list(self._whole)
        for index, example in zip(ids, _cut(self._tagger, self._sentences, self._whole, spans), strict=True):
            examples[index] = example
        return examples

    def update(self, batch: Batch, doubts: Doubts) -> None:
        """A sentence without a doubt comes back whole."""
        if (doubted := doubts.words) is None or not self.enabled:
            return
        (rows, starts), words = batch.origins, self._words_on_device[batch.origins[0]]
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


def _with_whole_entities(tags: Sequence[str], start: int, end: int) -> tuple[int, int]:
    while start > 0 and tags[start].startswith("I-"):
        start -= 1
    while end < len(tags) and tags[end].startswith("I-"):
        end += 1
    return start, end
