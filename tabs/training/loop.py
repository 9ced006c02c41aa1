"""The training loop. It uses the Selector as any user would."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from tqdm import tqdm

from tabs.data.batching import shuffled_by_length
from tabs.data.corpus import Corpus
from tabs.data.splits import Splits
from tabs.errors import InputError
from tabs.models import hardware
from tabs.models.dropout import use_quick_dropout
from tabs.models.margins import Margins
from tabs.models.settings import ModelSettings
from tabs.models.tagger import Example, Tagger, positions
from tabs.reports.scores import score
from tabs.selection.selector import Selector, check_settings
from tabs.selection.world import World
from tabs.training.cropping import Crops
from tabs.training.objective import Objective
from tabs.training.optimizer import build_optimizer
from tabs.training.settings import SelectionSettings, TrainingSettings, describe
from tabs.training.warm_up import warm_up
from tabs_kernels.vote.dispatch import backend_for
from tabs_kernels.vote.problem import MAX_CLASSES

_CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
_WARMUP_SHARE = 0.1  # of a full epoch
_LARGEST_GRADIENT = 1.0
_STEPS_BETWEEN_LOSS_CHECKS = 100  # looking at the loss makes the host wait for the device


class Training:
    """Building one checks every setting, so nothing that the user gave can fail once `run` has begun."""

    def __init__(
        self, splits: Splits, model: ModelSettings, selection: SelectionSettings, settings: TrainingSettings
    ) -> None:
        check_settings(selection.select, selection.epochs, selection.budget, selection.keep)
        self.splits, self.settings, self._selection = splits, settings, selection
        self.description = describe(splits, model, selection, settings)
        device = hardware.choose_device(settings.device)
        try:
            self.backend = backend_for(selection.teacher.backend, device)
        except (ValueError, RuntimeError) as error:
            raise InputError(str(error)) from error
        labels = splits.labels()
        if len(labels) > MAX_CLASSES:
            raise InputError(
                f"{splits.train.name}: {len(labels)} tags, but at most {MAX_CLASSES}; is --tag-column right?"
            )

        torch.manual_seed(settings.seed)
        self.tagger = tagger = Tagger.create(model, labels, splits.train.sentences)
        self.examples = tagger.examples(splits.train.sentences)
        self.dev_examples = tagger.examples(splits.dev.sentences)
        tagger.student.freeze_unused_words([example.encoded for example in self.examples])
        use_quick_dropout(tagger)
        tagger.to(device)
        self.objective = Objective(tagger.head, tagger.labels, settings.objective, device)
        self.description["cost_matrix"] = self.objective.cost_matrix
        self.world = World.current()
        self.wrapped: torch.nn.Module = tagger
        if self.world.size > 1:
            self.wrapped = DistributedDataParallel(tagger, broadcast_buffers=False)
            torch.manual_seed(settings.seed + self.world.rank)  # the same weights, but dropout of its own
        self.bf16 = hardware.uses_bf16(settings.precision, device, tagger.student.classifier.in_features)

        self.crops = crops = Crops(tagger, splits.train.sentences, self.examples)
        self._clock, self._uncounted = _CLOCKS[settings.clock], 0.0
        self.selector = selector = Selector(
            tagger,
            self.examples,
            **vars(selection),
            head=tagger.student.classifier,
            collate_fn=tagger.collate,
            lengths=positions(self.examples),
            seed=settings.seed,
            clock=lambda: self._clock() - self._uncounted,
        )
        batches = selector.batch_sampler(
            lambda chosen: shuffled_by_length(chosen, crops.prepare(chosen), settings.batch_size)
        )
        # Its own generator, or opening it would draw from dropout's stream.
        self.loader: DataLoader[int] = DataLoader(
            range(len(self.examples)),  # type: ignore[arg-type]
            batch_sampler=batches,
            collate_fn=self._collate,
            generator=torch.Generator(),
        )
        self.parameters = [parameter for parameter in tagger.parameters() if parameter.requires_grad]
        self.optimizer = build_optimizer(tagger, settings)
        warmup = int(_WARMUP_SHARE * len(self.examples) / settings.batch_size / self.world.size)
        self.schedule = selector.lr_schedule(self.optimizer, warmup) if settings.schedule == "linear" else None
        # One divisor for all batches: a batch's own count would weigh the words of short sentences far more.
        self.words_per_batch = settings.batch_size * sum(len(e.labels) for e in self.examples) / len(self.examples)
        self.margins = Margins([len(example.labels) for example in self.examples], device)
        self.totals = torch.zeros(2, device=device)  # the loss and the words of the epoch under way
        self.epochs: list[dict[str, Any]] = []

    @hardware.without_cudnn_attention()
    def run(
        self,
        on_epoch: Callable[[dict[str, Any]], None] = lambda epoch: None,
        before_step: Callable[[], None] = lambda: None,
    ) -> dict[str, Any]:
        """Trains to the end, and returns what metrics.json holds."""
        if hardware.needs_warm_up(self.tagger.device) and not self.selector.finished:
            self._warm_up()
        dev = None
        while not self.selector.finished:
            loss = self.train_epoch(before_step)
            with self._autocast():
                self.selector.end_epoch()
            dev = self.evaluate(self.splits.dev, self.dev_examples)
            if math.isnan(dev["loss"]):  # the last step can ruin the weights
                raise self._diverged(dev["loss"])
            record = asdict(self.selector.history[-1])
            self.epochs.append({**record, "train_loss": loss, "dev_loss": dev["loss"], "dev_f1": dev["f1"]})
            on_epoch(self.epochs[-1])
        self.margins.pool(self.world.sum, self.world.max)
        test = self.splits.test
        return {
            "dev": dev or self.evaluate(self.splits.dev, self.dev_examples),
            "test": test and self.evaluate(test, self.tagger.examples(test.sentences)),
            "steps": sum(epoch["steps"] for epoch in self.epochs),
            "backend": self.backend,
            "epochs": self.epochs,
            "seconds": self.selector.seconds,
            "training_sentences": len(self.examples),
            "ended_early": self.selector.progress < 1,
            "entities": self.splits.has_entities,
            "settings": self.description,
        }

    def evaluate(self, corpus: Corpus, examples: list[Example]) -> dict[str, Any]:
        tags, loss = self.tagger.tag_examples(examples)
        gold = [sentence.tags for sentence in corpus.sentences]
        return {**score(gold, tags, entities=self.splits.has_entities), "loss": loss}

    def train_epoch(self, before_step: Callable[[], None] = lambda: None) -> float:
        """Returns the loss per word. Nothing in a step waits for the device."""
        self.tagger.train()
        quiet = True if self.world.rank else None
        bar = tqdm(self.loader, desc=f"epoch {len(self.epochs) + 1}", leave=False, disable=quiet)
        for step, (indices, batch) in enumerate(bar, 1):
            before_step()
            labels = batch["labels"]
            with self._autocast():
                losses = self.wrapped(**batch, loss=partial(self._losses, indices))
            weights = self.selector.observe(labels)
            if self.settings.crop and (doubted := self.selector.doubted) is not None:
                self.crops.add(indices, doubted)
            (losses @ weights / self.words_per_batch).backward()
            torch.nn.utils.clip_grad_norm_(self.parameters, _LARGEST_GRADIENT, foreach=True)
            self.optimizer.step()
            self.optimizer.zero_grad()
            if self.schedule is not None:
                self.schedule.step()
            self.totals += torch.stack([losses.detach().sum(), (labels >= 0).sum()])
            if step % _STEPS_BETWEEN_LOSS_CHECKS == 0:
                self.check_loss()
        self.crops.end_epoch(self.world)
        loss = self.check_loss()
        self.totals.zero_()
        return loss

    def check_loss(self) -> float:
        """The epoch's loss per word so far."""
        summed, words = self.world.sum(self.totals).tolist()
        if not math.isfinite(summed):
            raise self._diverged(summed)
        return summed / max(words, 1)

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Time that counts neither as training nor against the budget."""
        start = self._clock()
        yield
        self._uncounted += self._clock() - start

    def _warm_up(self) -> None:
        def losses(scores: Tensor, labels: Tensor) -> Tensor:
            return self.objective.losses(scores, labels, self.selector.progress)

        warm_up(self.tagger, self.examples, self._selection, self.settings.batch_size, losses, self._autocast)

    def _diverged(self, loss: float) -> InputError:
        advice = "start again with a lower --lr, or --precision fp32"
        return InputError(f"the loss became {loss} in epoch {len(self.epochs) + 1}; {advice}")

    def _collate(self, indices: list[int]) -> tuple[list[int], dict[str, Tensor]]:
        return indices, self.tagger.collate([self.crops.examples[index] for index in indices])

    def _losses(self, indices: list[int], scores: Tensor, labels: Tensor) -> Tensor:
        self.margins.add(indices, self.crops.starts[indices], scores, labels, len(self.selector.history))
        return self.objective.losses(scores, labels, self.selector.progress)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.tagger.device.type, torch.bfloat16, enabled=self.bf16)
