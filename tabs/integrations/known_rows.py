"""Tells which sentence each row of a user's batches is, and takes its verdict to the sampler."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabs.integrations.batch_reader import Seen
from tabs.integrations.row_keys import NO_KEY, NOBODY, Owners, item_keys
from tabs.models.batch import IGNORED
from tabs.selection.sampler import EpochSampler, find_copies
from tabs.selection.scorer import Doubts
from tabs_kernels.tensors import sent_to

# A row's labels can be another item's by chance. So the count is taken to be wrong only if at least this many rows,
# and this share of those that could tell, contradict it.
_FEWEST_WITNESSES, _MOST_WRONG = 4, 0.1
_FEWEST_MATCHES = 0.1  # if a smaller share of the rows is found by its ids, the labels check the count instead
_CURE = "Let the data set's items hold the ids that the model gets, or pass indices= to selector.observe"
_COUNTED = (
    "some rows do not match their items, as when the collate function tokenises, so they are counted: each is taken "
    f"for the next sentence in the sampler's order. {_CURE}"
)
_LOST = (
    "some rows do not match their items, and cannot be counted either, so their sentences stay in. Likely the loop "
    f"skips batches, or the collate function sorts or drops rows, or batches come out of order. {_CURE}"
)
_UNCLEAR = (
    "the model ran on several batches before observe, and it is unclear which pass the labels belong to, so the "
    "batch's sentences stay in. Call observe straight after the training pass, or pass features= and logits="
)


class KnownRows:
    """A row is the item that has the same ids. A row that matches no item is taken for the next one in the sampler's
    order, which is called counting, until other rows or the labels show that this count is wrong.
    """

    def __init__(self, dataset: Any, sampler: EpochSampler, warn: Callable[[str], None]) -> None:
        self._dataset, self._sampler, self._warn = dataset, sampler, warn
        self._by_ids: Owners | None = None
        self._by_labels: Owners | None = None  # by the items' labels, or else by those of an earlier epoch's rows
        self._counted: list[tuple[Tensor, Tensor]] = []  # this epoch's counted sentences, and their labels' keys
        self._has_ids = self._is_lost = self._learns_labels = False

    def identify(self, keys: Tensor, counted: Tensor) -> Tensor:
        """Returns each row's sentence, or `NOBODY`. `keys` come from `Seen.keys`, and `counted` from the count."""
        of_labels, of_ids = keys[:, 0], keys[:, 1:]
        self._has_ids |= bool(of_ids.any())
        found = self._found(of_ids, counted)
        if (is_found := found != NOBODY).all():
            return found
        by_labels = is_found.float().mean() < _FEWEST_MATCHES
        witnesses = self._label_owners(of_labels).only(of_labels) if by_labels else found
        wrong = int(((witnesses != NOBODY) & (witnesses != counted)).sum())
        if wrong >= max(_FEWEST_WITNESSES, _MOST_WRONG * int((witnesses != NOBODY).sum())):
            self._give_up_counting(since_the_start=self._learns_labels and bool(by_labels))
        elif (counted == NOBODY).any():
            self._give_up_counting()
        if self._is_lost:
            return found
        self._counted.append((counted[~is_found], of_labels[~is_found]))
        return found.where(is_found, counted)

    def end_epoch(self, rows_are_missing: bool) -> None:
        if self._counted and rows_are_missing:
            self._give_up_counting()
        if self._counted and self._has_ids:
            self._warn(_COUNTED)
        if self._counted and self._learns_labels and self._by_labels:
            ids, keys = map(torch.cat, zip(*self._counted, strict=True))
            self._by_labels = Owners(self._by_labels.keys.index_copy(0, ids, keys))
        self._counted, self._is_lost = [], False

    @cached_property
    def _fields(self) -> list[Owners]:
        """The keys of each of the items' fields. The data set is read once, when the first verdicts are due."""
        with _same_random_streams():
            return list(map(Owners, item_keys(map(self._item, range(len(self._dataset)))).values()))

    def _item(self, index: int) -> Any:
        try:
            return self._dataset[index]
        except Exception:  # it may be readable only in a loader's worker
            return {}

    def _found(self, keys: Tensor, counted: Tensor) -> Tensor:
        """Finds rows by their ids. Among copies of a sentence, it takes the counted one, or else the first."""
        if self._by_ids is None and (owners := _most_fitting(self._fields, keys, least=1)):
            self._by_ids = owners
            contents = (object() if key == NO_KEY else key for key in owners.keys.tolist())
            self._sampler.note_copies(find_copies(contents))
        if self._by_ids is None:
            return torch.full_like(counted, NOBODY)
        owners_by_way = self._by_ids.first(keys)
        found = owners_by_way.gather(1, (owners_by_way != NOBODY).byte().argmax(dim=1, keepdim=True)).squeeze(1)
        is_copy = (found != NOBODY) & (counted != NOBODY) & (self._by_ids.keys[found] == self._by_ids.keys[counted])
        return counted.where(is_copy, found)

    def _label_owners(self, keys: Tensor) -> Owners:
        if self._by_labels is None:
            of_items = _most_fitting(self._fields, keys, least=len(keys) / 2)
            self._learns_labels = of_items is None
            self._by_labels = of_items or Owners(torch.full((len(self._dataset),), NO_KEY))
        return self._by_labels

    def _give_up_counting(self, since_the_start: bool = False) -> None:
        """Keeps the counted sentences in. If the labels came from an earlier count, that one may be wrong instead."""
        for ids in [torch.arange(len(self._dataset))] if since_the_start else [ids for ids, _ in self._counted]:
            self._sampler.doubt(ids)
        self._counted, self._is_lost = [], True
        self._warn(_LOST)


class _Waiting(NamedTuple):
    doubts: Doubts
    ids: Tensor  # from `indices=`, or else by count
    keys: Tensor | None  # None if `indices=` was given


class Verdicts:
    """Holds verdicts until the epoch ends or is saved. So no step waits for the device, and gradients can arrive."""

    def __init__(self, known: KnownRows, sampler: EpochSampler, warn: Callable[[str], None]) -> None:
        self._known, self._sampler, self._warn = known, sampler, warn
        self._waiting: list[_Waiting] = []
        self._last: tuple[Seen, Tensor] | None = None  # a batch and its errors; its backward pass may be yet to come

    def add(self, seen: Seen, doubts: Doubts, ids: Tensor, are_counted: bool) -> Tensor | None:
        """Returns the sampler's weights for the batch's losses, if it has any."""
        self._take_pulls()
        if not seen.is_certain:
            self._warn(_UNCLEAR)
        elif self._sampler.reads_ids:
            self._waiting.append(_Waiting(doubts._replace(words=None), ids, seen.keys() if are_counted else None))
            if self._sampler.reads_pulls and seen.outputs is not None:
                self._last = seen._replace(outputs=None, given={}), seen.outputs.errors
        if not self._sampler.weighs_losses:
            return None
        return self._sampler.weights(next(iter(self.hand_over()), ids).clamp(min=0), doubts)

    def hand_over(self) -> list[Tensor]:
        """Gives the sampler all that is waiting. Returns each batch's sentences."""
        self._take_pulls()
        waiting, self._waiting = self._waiting, []
        found: Iterator[Tensor] = iter(())
        if unnamed := [(each.keys, each.ids) for each in waiting if each.keys is not None]:
            keys, counted = (torch.cat(parts).cpu() for parts in zip(*unnamed, strict=True))
            found = iter(self._known.identify(keys, counted).split([len(ids) for _, ids in unnamed]))
        sentences = [each.ids if each.keys is None else next(found) for each in waiting]
        for each, ids in zip(waiting, sentences, strict=True):
            rows = (ids != NOBODY).nonzero().squeeze(1)
            known = (None if part is None else part[sent_to(rows, part.device)] for part in each.doubts)
            self._sampler.update(ids[rows], Doubts(*known))
        return sentences

    def end_epoch(self, rows_are_missing: bool) -> None:
        self.hand_over()
        self._known.end_epoch(rows_are_missing)

    def _take_pulls(self) -> None:
        """Adds `Doubts.pulls` to the last batch, whose backward pass has run by now if it ever will."""
        if self._last is not None and (pulls := self._last[0].pulls()) is not None:
            (seen, errors), last = self._last, self._waiting[-1]
            words = (seen.labels != IGNORED).sum().expand_as(errors)
            pulls = torch.stack([part.to(errors) for part in (pulls, errors, words)], dim=1)
            self._waiting[-1] = last._replace(doubts=last.doubts._replace(pulls=pulls))
        self._last = None


def _most_fitting(fields: list[Owners], keys: Tensor, least: float) -> Owners | None:
    """Returns the field that holds the most of these keys, unless it holds fewer than `least`."""
    counts = [int((owners.first(keys) != NOBODY).sum()) for owners in fields]
    return fields[counts.index(max(counts))] if max(counts, default=0) >= least else None


@contextmanager
def _same_random_streams() -> Iterator[None]:
    """Restores the global random streams afterwards, since reading an item may draw from them."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
