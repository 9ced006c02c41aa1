"""The pass of a user's model over all sentences that `select="paper"` makes between epochs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import BatchSampler, DataLoader
from tqdm import tqdm

from tabs.data.batching import for_inference
from tabs.errors import InputError
from tabs.integrations.batch_reader import Reader
from tabs.integrations.known_rows import KnownRows
from tabs.integrations.row_keys import NOBODY
from tabs.selection.distributed import World
from tabs.selection.scorer import ModelOutputs

# The size of a batch, with and without the sentences' lengths. No gradient is kept, so it can exceed training's.
_BATCH_TOKENS, _BATCH_SENTENCES = 2048, 64

Forward = Callable[[nn.Module, Any], Tensor | Mapping[str, Tensor]]  # gives the labels, or keywords of `observe`


def call_with_keywords(model: nn.Module, batch: Any) -> Tensor:
    """The default `forward`: a batch is the model's keyword arguments, with its labels under "labels"."""
    if not isinstance(batch, Mapping) or "labels" not in batch:
        raise InputError(
            'the scan needs batches that are dictionaries with "labels"; pass collate_fn= to Selector, '
            "or forward=, a function of (model, batch) that runs the model and returns the labels"
        )
    inputs = on_device(batch, next(model.parameters()).device)
    model(**inputs)
    return inputs["labels"]


@dataclass
class Scanner:
    """Iterating over it runs the model on this process's sentences, and gives their indices and outputs."""

    model: nn.Module
    dataset: Any
    collate_fn: Callable[[Any], Any] | None
    forward: Forward
    lengths: Sequence[int] | np.ndarray | None
    reader: Reader
    known_rows: KnownRows
    world: World

    def __iter__(self) -> Iterator[tuple[Tensor, ModelOutputs]]:
        batches: Sequence[Sequence[int]]
        if self.lengths is None:
            batches = list(BatchSampler(range(len(self.dataset)), _BATCH_SENTENCES, drop_last=False))
        else:
            batches = for_inference(np.asarray(self.lengths), _BATCH_TOKENS)
        batches = self.world.own_part(batches)  # as many in each: a sharded model's forward pass waits for the others
        loader = DataLoader(self.dataset, batch_sampler=map(list, batches), collate_fn=self.collate_fn)
        bar = tqdm(batches, desc="voting", leave=False, delay=1, disable=True if self.world.rank else None)
        # Without gradients, DistributedDataParallel has nothing to share.
        bare = self.model.module if isinstance(self.model, DistributedDataParallel) else self.model
        self.reader.tap.take()  # forgets passes that were never observed
        with untouched(self.model):
            for asked, batch in zip(bar, loader, strict=True):
                given = self.forward(bare, batch)
                given = {"labels": given} if isinstance(given, Tensor) else given
                optional = given.get("features"), given.get("logits"), given.get("position_ids")
                seen = self.reader.read(given["labels"], *optional, len(asked))
                assert seen.outputs is not None
                counted = asked if len(asked) == len(seen.labels) else [NOBODY] * len(seen.labels)
                ids = self.known_rows.identify(seen.keys().cpu(), torch.tensor(counted))
                if (known := ids != NOBODY).any():
                    yield ids[known], ModelOutputs(*(part[known] for part in seen.outputs))
        self.known_rows.end_epoch(rows_are_missing=False)


def on_device(batch: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    return {name: part.to(device) if isinstance(part, Tensor) else part for name, part in batch.items()}


@contextmanager
def untouched(model: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients. Each module's mode and torch's random stream are restored afterwards."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        for module, training in modes:
            module.training = training
