"""The training loop. It uses the Selector as any user would."""

import math
import time
from collections.abc import Callable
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
from tabs.models.margins import Margins
from tabs.models.settings import ModelSettings
from tabs.models.tagger import Example, Tagger, positions
from tabs.reports.scores import score
from tabs.selection.selector import Selector, check_settings
from tabs.selection.world import World
from tabs.training.objective import Objective
from tabs.training.settings import SelectionSettings, TrainingSettings, describe
from tabs_kernels.vote.dispatch import backend_for
from tabs_kernels.vote.problem import MAX_CLASSES

_CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
_WARMUP_SHARE = 0.1  # of a full epoch
_LARGEST_GRADIENT = 1.0
_LEAST_HEAD_LR = 4e-3  # a head starts from nothing, and at a pretrained encoder's rate would stay there


class Training:
    """Building one checks every setting, so nothing that the user gave can fail once `run` has begun."""

    def __init__(
        self, splits: Splits, model: ModelSettings, selection: SelectionSettings, settings: TrainingSettings
    ) -> None:
        check_settings(selection.select, selection.epochs, selection.budget, selection.keep)
        self.splits, self.settings = splits, settings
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
        tagger.to(device)
        self.objective = Objective(tagger.head, tagger.labels, settings.objective, device)
        self.world = World.current()
        self.wrapped: torch.nn.Module = tagger
        if self.world.size > 1:
            self.wrapped = DistributedDataParallel(tagger, broadcast_buffers=False)
            torch.manual_seed(settings.seed + self.world.rank)  # the same weights, but dropout of its own
        self.bf16 = hardware.uses_bf16(settings.precision, device, tagger.student.classifier.in_features)

        lengths = positions(self.examples)
        self.selector = selector = Selector(
            tagger,
            self.examples,
            **vars(selection),
            head=tagger.student.classifier,
            collate_fn=tagger.collate,
            lengths=lengths,
            seed=settings.seed,
            clock=_CLOCKS[settings.clock],
        )
        batches = selector.batch_sampler(lambda chosen: shuffled_by_length(chosen, lengths, settings.batch_size))
        # Its own generator, or opening it would draw from dropout's stream.
        self.loader: DataLoader[int] = DataLoader(
            range(len(self.examples)),  # type: ignore[arg-type]
            batch_sampler=batches,
            collate_fn=self._collate,
            generator=torch.Generator(),
        )
        self.parameters = [parameter for parameter in tagger.parameters() if parameter.requires_grad]
        lr, in_head = settings.lr or tagger.student.learning_rate, set(tagger.head.parameters())
        groups: list[dict[str, Any]] = [{"params": [p for p in self.parameters if p not in in_head]}]
        if in_head:
            groups.append({"params": list(tagger.head.parameters()), "lr": max(lr, _LEAST_HEAD_LR)})
        self.optimizer = torch.optim.Adam(groups, lr=lr, fused=True)
        warmup = int(_WARMUP_SHARE * len(self.examples) / settings.batch_size / self.world.size)
        self.schedule = selector.lr_schedule(self.optimizer, warmup) if settings.schedule == "linear" else None
        # One divisor for all batches: a batch's own count would weigh the words of short sentences far more.
        self.words_per_batch = settings.batch_size * sum(len(e.labels) for e in self.examples) / len(self.examples)
        self.margins = Margins([len(example.labels) for example in self.examples], device)
        self.epochs: list[dict[str, Any]] = []

    def run(self, on_epoch: Callable[[dict[str, Any]], None] = lambda epoch: None) -> dict[str, Any]:
        """Trains to the end, and returns what metrics.json holds."""
        dev = None
        while not self.selector.finished:
            loss = self.train_epoch()
            with self._autocast():
                self.selector.end_epoch()
            dev = self.evaluate(self.splits.dev, self.dev_examples)
            record = asdict(self.selector.history[-1])
            self.epochs.append({**record, "train_loss": loss, "dev_loss": dev["loss"], "dev_f1": dev["f1"]})
            on_epoch(self.epochs[-1])
        self.margins.pool(self.world.sum, self.world.max)
        test = self.splits.test
        return {
            "dev": dev,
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

    def train_epoch(self) -> float:
        """Returns the loss per word. Nothing in a step waits for the device."""
        self.tagger.train()
        totals = torch.zeros(2, device=self.tagger.device)  # loss, words
        for indices, batch in tqdm(
            self.loader, desc=f"epoch {len(self.epochs) + 1}", leave=False, disable=True if self.world.rank else None
        ):
            labels = batch["labels"]
            with self._autocast():
                losses = self.wrapped(**batch, loss=partial(self._losses, indices))
            weights = self.selector.observe(labels)
            (losses @ weights / self.words_per_batch).backward()
            torch.nn.utils.clip_grad_norm_(self.parameters, _LARGEST_GRADIENT, foreach=True)
            self.optimizer.step()
            self.optimizer.zero_grad()
            if self.schedule is not None:
                self.schedule.step()
            totals += torch.stack([losses.detach().sum(), (labels >= 0).sum()])
        totals = self.world.sum(totals)
        loss = float(totals[0] / totals[1])
        if not math.isfinite(loss):
            raise InputError(
                f"the loss became {loss} in epoch {len(self.epochs) + 1}; try a lower --lr, or --precision fp32"
            )
        return loss

    def _collate(self, indices: list[int]) -> tuple[list[int], dict[str, Tensor]]:
        return indices, self.tagger.collate([self.examples[index] for index in indices])

    def _losses(self, indices: list[int], scores: Tensor, labels: Tensor) -> Tensor:
        self.margins.add(indices, scores, labels)
        return self.objective.losses(scores, labels, self.selector.progress)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.tagger.device.type, torch.bfloat16, enabled=self.bf16)
