"""A pass of a user's model over sentences, for the paper's policy."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from tqdm import tqdm

from tabs.data.batching import for_inference
from tabs.errors import InputError
from tabs.integrations.batch_reader import Reader
from tabs.integrations.known_rows import KnownRows
from tabs.integrations.row_keys import NOBODY
from tabs.selection.distributed import World
from tabs.selection.scorer import ModelOutputs
from tabs.selection.selection import Scan

_BATCH_TOKENS = 2048
_BATCH_SENTENCES = 64

Forward = Callable[[nn.Module, Any], Tensor | Mapping[str, Tensor]]


def call_with_keywords(model: nn.Module, batch: Any) -> Tensor:
    """The default `forward`: a batch is the model's keyword arguments, with its labels under "labels"."""
    if not isinstance(batch, Mapping) or "labels" not in batch:
        raise InputError(
            'the scan needs batches that are dictionaries with "labels"; pass collate_fn= to Selector, '
            "or forward=, a function of (model, batch) that runs the model and returns the labels"
        )
    device = next(model.parameters()).device
    inputs = {name: value.to(device) if isinstance(value, Tensor) else value for name, value in batch.items()}
    model(**inputs)
    return inputs["labels"]


def scan(
    model: nn.Module,
    dataset: Any,
    collate_fn: Callable[[Any], Any] | None,
    forward: Forward,
    lengths: Sequence[int] | np.ndarray | None,
    world: World,
) -> Iterator[tuple[Tensor, Mapping[str, Tensor]]]:
    """This process's batches: their indices, and what `forward` gave, as `observe`'s keywords."""
    batches: Sequence[Sequence[int]]
    if lengths is None:
        everything = range(len(dataset))
        batches = [everything[start : start + _BATCH_SENTENCES] for start in everything[::_BATCH_SENTENCES]]
    else:
        batches = for_inference(np.asarray(lengths), _BATCH_TOKENS)
    batches = world.own_part(batches)  # as many in each: a sharded model's forward pass waits for the others
    loader = DataLoader(dataset, batch_sampler=map(list, batches), collate_fn=collate_fn)
    bar = tqdm(batches, desc="voting", leave=False, delay=1, disable=True if world.rank else None)
    # Without gradients the wrapper has nothing to share.
    bare = model.module if isinstance(model, DistributedDataParallel) else model
    with untouched(model):
        for asked, batch in zip(bar, loader, strict=True):
            seen = forward(bare, batch)
            yield torch.tensor(asked), {"labels": seen} if isinstance(seen, Tensor) else seen


@contextmanager
def untouched(model: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients, leaving each module's mode and the random stream as they were."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        for module, training in modes:
            module.training = training


def identified(batches: Iterable[tuple[Tensor, Mapping[str, Tensor]]], reader: Reader, rows: KnownRows) -> Scan:
    """The outputs of a `scan`, for the rows that are known to be sentences of the data set."""
    reader.tap.take()  # passes that were never observed
    for asked, given in batches:
        seen = reader.read(
            given["labels"], given.get("features"), given.get("logits"), given.get("position_ids"), len(asked)
        )
        assert seen.outputs is not None
        counted = asked if len(asked) == len(seen.labels) else torch.full((len(seen.labels),), NOBODY)
        ids = rows.identify(seen.keys().cpu(), counted)
        if (known := ids != NOBODY).any():
            yield ids[known], ModelOutputs(*(part[known] for part in seen.outputs))
    rows.end_epoch(rows_are_missing=False)
