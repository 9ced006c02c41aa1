"""Scans an epoch's sentences a window at a time, and turns the doubted spans into full batches."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tabs.data.batching import for_inference, shuffled_by_length
from tabs.data.corpus import Sentence
from tabs.models.batch import Batch, Example, pack, token_counts
from tabs.models.margins import Margins
from tabs.models.tagger import Tagger
from tabs.selection.guess import Guess, Numbers
from tabs.selection.judge import DISAGREEING, UNSURE, Doubts, Evidence
from tabs.selection.parts import Selection
from tabs.selection.stopwatch import Stopwatch
from tabs.training.cropping import Crops, Span, cut, spans_around
from tabs.training.settings import TrainingSettings
from tabs_kernels.tensors import sent_to

_WINDOW = 4  # batches' worth of sentences. The votes of a larger one are older when their turn comes
_SURE_TO_SCAN = 0.3  # a word's guessed chance of a doubt
_SCAN_TOKENS = 4096  # with padding
_SKIPPING = 3  # purpose of the random stream


class Gate:
    """Every process holds the same state. They share each window's scan, and take its batches in turn."""

    _window: tuple[int, ...]  # its first and end place in the epoch's order
    _first_step: int  # the steps made before that window
    _ready: list[list[Span]]
    _waiting: list[Span]  # too few for a batch
    _passed: list[int]  # unsure and disagreeing sentences

    def __init__(
        self,
        tagger: Tagger,
        sentences: Sequence[Sentence],
        examples: list[Example],
        selection: Selection,
        crops: Crops,
        margins: Margins,
        settings: TrainingSettings,
        bf16: bool,
    ) -> None:
        self._tagger, self._sentences, self._examples = tagger, sentences, examples
        self._selection, self._margins, self._settings, self._bf16 = selection, margins, settings, bf16
        self._crops, self._world = crops, selection.plan.world
        self._lengths = np.array([len(sentence.tokens) for sentence in sentences])
        self._starts = self._lengths.cumsum() - self._lengths
        self._was_scanned = np.zeros(len(sentences), bool)
        self.scan_time = Stopwatch(selection.clock.now)
        self._begin_epoch()

    def batches(self, order: list[int]) -> Iterator[tuple[Batch | None, float]]:
        """The rest of the epoch: None after each scan, then its batches, each with the share that is then done."""
        progress = self._selection.progress
        while True:
            first, end = self._window
            for turn in range(progress.record.steps - self._first_step, len(self._ready) // self._world.size):
                share = (turn + 1) * self._world.size / len(self._ready)
                batch = self._packed(self._ready[turn * self._world.size + self._world.rank])
                yield batch, (first + share * (end - first)) / len(order)
            if end == len(order):
                return
            with self._selection.select_time.running(self._tagger.device):
                ids, new_end = self._next_window(order, end)
                self._waiting += self._doubted_spans(ids)
                self._window, self._first_step = (end, new_end), progress.record.steps
                self._ready = self._take_batches(is_last=new_end == len(order))
            yield None, self._window[0 if self._ready else 1] / len(order)

    def end_epoch(self) -> None:
        """The epoch's record comes to count the sentences that passed the gate."""
        record = self._selection.progress.record
        record.unsure, record.disagreeing = self._passed
        record.sentences, record.revisited = sum(self._passed), 0
        self._begin_epoch()

    def state_dict(self) -> dict[str, Any]:
        return {
            "window": list(self._window),
            "first_step": self._first_step,
            "ready": [[list(span) for span in batch] for batch in self._ready],
            "waiting": [list(span) for span in self._waiting],
            "passed": self._passed,
            "within": self._selection.progress.within,
            "was_scanned": torch.from_numpy(self._was_scanned),
            "guess": self._guess.state,
            "scan_seconds": self.scan_time.seconds,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._window, self._first_step, self._passed = tuple(state["window"]), state["first_step"], state["passed"]
        self._ready = [[Span(*span) for span in batch] for batch in state["ready"]]
        self._waiting = [Span(*span) for span in state["waiting"]]
        self._was_scanned, self._guess.state = state["was_scanned"].numpy(), state["guess"]
        self._selection.progress.within, self.scan_time.seconds = state["within"], state["scan_seconds"]

    @cached_property
    def _guess(self) -> Guess:
        """Built at its first use, so that it counts as training time."""
        return Guess(self._sentences)

    def _begin_epoch(self) -> None:
        self._window, self._first_step, self._ready, self._waiting, self._passed = (0, 0), 0, [], [], [0, 0]

    def _words_of(self, ids: Numbers) -> tuple[Numbers, Numbers]:
        """Their words' numbers in the corpus, and where each sentence begins among those."""
        lengths = self._lengths[ids]
        firsts = lengths.cumsum() - lengths
        return np.arange(lengths.sum()) + (self._starts[ids] - firsts).repeat(lengths), firsts

    def _next_window(self, order: list[int], end: int) -> tuple[Numbers, int]:
        """The sentences to scan, and where the window ends. It grows by what the guess skips: small scans are slow."""
        size, parts = _WINDOW * self._settings.batch_size * self._world.size, list[Numbers]()
        while end < len(order) and sum(map(len, parts)) <= size // 2:
            parts.append(self._worth_scanning(np.array(order[end : end + size]), end))
            end = min(end + size, len(order))
        return np.concatenate(parts), end

    def _worth_scanning(self, window: Numbers, place: int) -> Numbers:
        """A sentence that was never scanned goes by the guess. If it is skipped, the next epoch asks again."""
        words, firsts = self._words_of(window)
        hardest = np.maximum.reduceat(self._guess.chances(words), firsts)
        seed = self._selection.plan.streams.seed_for(_SKIPPING, self._selection.progress.epochs_done, place)
        is_lucky = np.random.default_rng(seed).random(len(window)) < (hardest / _SURE_TO_SCAN) ** 2
        return window[is_lucky | self._was_scanned[window]]

    def _doubted_spans(self, ids: Numbers) -> list[Span]:
        if not len(ids):
            return []
        words, firsts = self._words_of(ids)
        verdicts, doubted = self._votes(ids, firsts, len(words))
        self._selection.plan.update(torch.from_numpy(ids), Doubts(torch.from_numpy(verdicts)))
        is_new = (~self._was_scanned[ids]).repeat(self._lengths[ids])
        self._guess.learn(words[is_new], doubted[is_new])
        self._was_scanned[ids] = True
        self._passed = [
            count + int((verdicts == kind).sum())
            for count, kind in zip(self._passed, (UNSURE, DISAGREEING), strict=True)
        ]
        spans = []
        for index, first in zip(ids[verdicts > 0].tolist(), firsts[verdicts > 0], strict=True):
            tags = self._sentences[index].tags
            places = np.flatnonzero(doubted[first : first + len(tags)]).tolist()
            spans += spans_around(index, tags, places) if self._crops.enabled else [Span(index, 0, len(tags))]
        return spans

    def _votes(self, ids: Numbers, firsts: Numbers, words: int) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
        """Each sentence's verdict, and whether each word was doubted. The host waits for the device once."""
        tagger, selection, device = self._tagger, self._selection, self._tagger.device
        # The sentences, then the words, then a place for what padding writes.
        found = torch.zeros(len(ids) + words + 1, dtype=torch.int8, device=device)
        lengths = token_counts([self._examples[index] for index in ids])
        for rows in for_inference(lengths, _SCAN_TOKENS // self._world.size)[self._world.rank :: self._world.size]:
            with self.scan_time.running(device):
                batch, features, scores = tagger.scored(self._examples, ids[rows].tolist(), self._bf16, rough=True)
            doubts = selection.judge.scanned(Evidence(features, scores, batch.labels), selection.progress.steps)
            assert doubts.verdicts is not None and doubts.words is not None
            own, starts = sent_to(torch.from_numpy(np.stack([rows, len(ids) + firsts[rows]])), device)
            places = starts[:, None] + torch.arange(batch.words.shape[1], device=device)
            found[own], found[places.where(batch.words, -1)] = doubts.verdicts, doubts.words.to(torch.int8)
            self._crops.update(batch, doubts)  # for the first epoch without the gate
            self._margins.add(batch, scores, selection.progress.record.epoch)
        tagger.train()
        pooled = self._world.max(found).cpu().numpy()
        return pooled[: len(ids)], pooled[len(ids) : -1].astype(bool)

    def _take_batches(self, is_last: bool) -> list[list[Span]]:
        """As many for each process. Only an epoch's last window leaves no span waiting, and so may give a short one."""
        size, processes = self._settings.batch_size, self._world.size
        count = len(self._waiting) - (0 if is_last else len(self._waiting) % (size * processes))
        spans, self._waiting = self._waiting[:count], self._waiting[count:]
        lengths = np.array([span.end - span.start for span in spans], np.int64)
        order = np.random.default_rng([span.sentence for span in spans[:16]]).permutation(count).tolist()
        batches = [[spans[at] for at in batch] for batch in shuffled_by_length(order, lengths, size)]
        return batches + [batches[turn % len(batches)] for turn in range(-len(batches) % processes)]

    def _packed(self, spans: list[Span]) -> Batch:
        batch = pack(cut(self._tagger, self._sentences, self._examples, spans), range(len(spans)), self._tagger.device)
        return batch._replace(ids=torch.tensor([span.sentence for span in spans]))
