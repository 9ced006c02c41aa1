"""The Selector: chooses each epoch's sentences inside any PyTorch loop."""

import math
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import IterableDataset, Sampler

from tabs import storage
from tabs.errors import InputError
from tabs.selection import scan
from tabs.selection.epoch import Batcher, EpochRecord, Order, thinning
from tabs.selection.policies import POLICIES
from tabs.selection.policies.base import Batch, Context
from tabs.selection.settings import TeacherSettings
from tabs.selection.stopwatch import Stopwatch
from tabs.selection.tap import NO_HEAD_ADVICE, Tap, find_decoder, resolve_head
from tabs.selection.world import World
from tabs_kernels.arguments import whole_number

DEFAULT_EPOCHS = 10
_STATE_VERSION = 1
_SHUFFLING = 0  # purpose of the random stream

Item = TypeVar("Item")


class Selector:
    """Give `selector.sampler` to the DataLoader, and call `selector.observe(labels)` after each forward pass.

    Args:
        model: the student. It is read, never changed.
        dataset: the training set, with one sentence an item.
        select: "auto", "paper", "none", "random", "topk" or "infobatch".
        epochs: the most epochs to train. Without it or `budget`: ten, or for "auto" as many of them as it needs.
        budget: the most seconds to train.
        keep: the share that "random", "topk" and "infobatch" keep.
        head: the model's last nn.Linear, or its name. A transformers model's is found.
        collate_fn, forward, lengths: how "paper" runs the model over the data set. `forward(model, batch)` returns
            the labels, and by default is `model(**batch)`; `lengths` lets it batch by length.
        order: rearranges each epoch's shuffled indices before `sampler` gives them out, to group by length, say.
        teacher: how the teacher learns and votes.
        seed: fixes the order and the draws.
        shard: whether the sampler splits the sentences among processes. By default it does, unless Accelerate will.
        clock: what `budget` and the reported seconds are measured by.
    """

    def __init__(
        self,
        model: nn.Module,
        dataset: Any,
        *,
        select: str = "auto",
        epochs: float | None = None,
        budget: float | None = None,
        keep: float | None = None,
        head: nn.Linear | str | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        forward: scan.Forward = scan.call_with_keywords,
        lengths: Sequence[int] | np.ndarray | None = None,
        order: Callable[[list[int]], Sequence[int]] | None = None,
        teacher: TeacherSettings | None = None,
        seed: int = 0,
        shard: bool | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        check_settings(select, epochs, budget, keep)
        sentences = _dataset_size(dataset, lengths)
        self._model, self._select, self._budget, self._clock = model, select, budget, clock
        self._epochs = epochs or (math.inf if budget else DEFAULT_EPOCHS)
        self._world = World.current()
        self._shards = self._world.size == 1 or (not _accelerate_is_running() if shard is None else shard)
        self._select_time, self._vote_time = Stopwatch(clock), Stopwatch(clock)
        self._device = torch.device("cpu")  # of the last batch that the policy read

        def scanned() -> Iterator[Batch]:
            for indices, seen in scan.scan(model, dataset, collate_fn, forward, lengths, self._world):
                yield self._batch(indices, **seen)

        layer = resolve_head(model, head)
        settings = teacher or TeacherSettings()
        seed = whole_number("seed", seed, 0)
        self._context = Context(
            sentences, seed, keep, settings, layer, find_decoder(model), scanned, self._vote_time, self._world
        )
        self._policy = POLICIES[select](self._context)
        self._enough_visits = math.inf if epochs or budget else self._policy.enough_visits()
        self._tap = Tap()
        self._hook = layer.register_forward_hook(self._tap) if layer and self._policy.reads_batches else None

        self.history: list[EpochRecord] = []
        self.sampler: Sampler[int] = _Feed(self._sentences, self._count_sentences)
        self._arrange = order
        self._batcher: Batcher | None = None
        self._order: Order | None = None
        self._started: float | None = None  # when the sampler was last opened, in an epoch under way
        self._ran_dry = False
        self._epochs_done = self._steps = 0
        self._seconds = self._ordering_time = 0.0
        self._plan_epoch()

    def batch_sampler(self, batches: Batcher | Iterable[Sequence[int]]) -> Sampler[list[int]]:
        """In place of `sampler`, for a DataLoader's `batch_sampler`.

        `batches` is your batch sampler over the whole data set, whose batches then lose the dropped sentences, or a
        function from an epoch's shuffled indices to their batches, which keeps the batches full.
        """
        self._batcher, self._order = batches if callable(batches) else thinning(batches), None
        return _Feed(self._batches, self._count_batches)

    @torch.compiler.disable
    def observe(
        self,
        labels: Tensor,
        *,
        features: Tensor | None = None,
        logits: Tensor | None = None,
    ) -> Tensor:
        """Takes in one training batch. Call it after the forward pass, before the optimiser's step.

        `labels` is `[batch, length]`, with -100 where a token has none. `features` and `logits` default to the
        head's last input and output. Returns a weight for each sentence's loss, which only "topk" and "infobatch" set
        to anything but 1.
        """
        if self._started is None or self._order is None:
            raise InputError(
                "selector.observe was called, but no batch came from the selector: "
                "pass sampler=selector.sampler to the training DataLoader, in place of shuffle=True"
            )
        if not isinstance(labels, Tensor) or labels.dim() != 2 or labels.is_floating_point():
            got = f"{labels.dtype} {list(labels.shape)}" if isinstance(labels, Tensor) else type(labels).__name__
            raise InputError(f"labels must be an integer tensor of shape [batch, length], got {got}")
        indices = self._order.batch_at(self._order.position(self._record.steps, self._rows), len(labels))
        weights = None
        if self._policy.reads_batches:
            batch = self._batch(indices, labels, features, logits)
            self._device = batch.features.device
            with self._select_time.running(self._device), torch.no_grad():
                weights = self._policy.observe(batch, self._steps)
        self._rows += len(labels)
        self._record.steps += 1
        self._steps += 1
        self._read_clock()
        return torch.ones(len(labels), device=labels.device) if weights is None else weights

    def end_epoch(self) -> None:
        """Chooses the next epoch's sentences. Optional: the sampler does so when it is opened again."""
        if self._record.steps == 0:
            if self._ran_dry and not self._epochs_done:
                raise InputError(
                    "an epoch ended without a batch: call selector.observe(labels) after each forward pass"
                )
            if self._ran_dry and self._record.sentences:  # too few for one batch, and the loader drops such a batch
                self.history.pop()
                self._record.sentences, self._order = 0, None
                self._chosen.fill_(False)
            return
        self._started = self._clock() if self._started is None else self._started
        record = self._record
        self._epochs_done += 1
        with self._select_time.running(self._device):
            self._plan_epoch()
        self._read_clock(record)
        self._started = None

    @property
    def doubted(self) -> Tensor | None:
        """Under "auto", the last batch's tokens that the teacher was unsure of or got wrong: `[batch, length]`."""
        return self._policy.doubted

    @property
    def progress(self) -> float:
        """From 0 to 1, however the epochs shrink: by epochs, by time or by sentences, whichever is furthest."""
        within = 0.0 if self._order is None else self._order.share_done(self._record.steps, self._rows)
        by_time = self._seconds / self._budget if self._budget else 0.0
        by_visits = (self._earlier_visits + within * self._record.sentences) / self._enough_visits
        return min(1.0, max((self._epochs_done + within) / self._epochs, by_time, by_visits))

    @property
    def finished(self) -> bool:
        """Whether `progress` has reached 1, or nothing is left to select."""
        return self.progress >= 1 or self._record.sentences == 0

    @property
    def seconds(self) -> dict[str, float]:
        """`total` is the time inside epochs, `select` its part spent here, and `vote` the kernel's part of that.

        On a GPU the two parts are the device's time, whatever the clock, and asking for them waits for it.
        """
        return {"total": self._seconds, "select": self._select_time.seconds, "vote": self._vote_time.seconds}

    def lr_schedule(self, optimizer: torch.optim.Optimizer, warmup_steps: int = 0) -> torch.optim.lr_scheduler.LambdaLR:
        """A linear decay that reaches zero with `progress`. Step it after every optimiser step."""
        return torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min(1.0, (step + 1) / (warmup_steps + 1)) * (1 - self.progress)
        )

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values only. With several processes, call it in all of them."""
        self._policy.share()
        return {
            "format_version": _STATE_VERSION,
            "identity": self._identity(),
            "counts": [self._epochs_done, self._steps, self._rows],
            "seconds": self.seconds,
            "record": asdict(self._record),
            "history": [asdict(record) for record in self.history if record is not self._record],
            "planned": self._planned,
            "chosen": self._chosen.clone(),
            "policy": {name: value.cpu().clone() for name, value in self._policy.state.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continues where the state was saved, in the middle of an epoch too. Load the model's weights first."""
        storage.check_version(state, _STATE_VERSION, "the selector's state")
        for name, ours in self._identity().items():
            if state["identity"][name] != ours:
                raise InputError(
                    f"the selector's state was saved with {name} = {state['identity'][name]!r}, but this run has "
                    f"{ours!r}; resume with the same data set and settings, or start without the state"
                )
        self._epochs_done, self._steps, self._rows = state["counts"]
        self._seconds, self._select_time.seconds, self._vote_time.seconds = (state["seconds"][k] for k in self.seconds)
        self._record = EpochRecord(**state["record"])
        self.history[:] = [EpochRecord(**record) for record in state["history"]] + [self._record] * bool(self._rows)
        self._earlier_visits = sum(record["sentences"] for record in state["history"])
        self._chosen = state["chosen"].cpu().clone()
        self._policy.load({name: value.cpu() for name, value in state["policy"].items()})
        self._order = self._started = None
        self._ran_dry, self._resumed_at = False, (self._record.steps, self._rows)
        self._planned = state["planned"]
        if not self._planned and self.progress < 1:  # a finished run was given more epochs or time
            self._plan_epoch()
        self._build_order()

    def close(self) -> None:
        """Takes the hook off the model's head."""
        if self._hook is not None:
            self._hook.remove()

    def _identity(self) -> dict[str, Any]:
        context = self._context
        return {
            "sentences": context.sentences,
            "select": self._select,
            "seed": context.seed,
            "processes": self._world.size,
        }

    def _plan_epoch(self) -> None:
        self._order, self._rows, self._ran_dry = None, 0, False
        self._resumed_at = (0, 0)  # the steps and rows of this epoch that an earlier process trained
        self._record = EpochRecord(self._epochs_done + 1, 0)
        self._earlier_visits = sum(record.sentences for record in self.history)
        self._chosen = torch.zeros(self._context.sentences, dtype=torch.bool)
        if self._epochs_done:
            self._policy.share()
        self._planned = self.progress < 1
        if self._planned:
            self._chosen, *reasons = self._policy.choose(self._epochs_done, self.progress)
            self._record = EpochRecord(self._epochs_done + 1, int(self._chosen.sum()), *reasons)

    def _build_order(self) -> Order:
        if self._order is None:
            began = self._clock()
            indices = self._chosen.nonzero().squeeze(1)
            shuffle = torch.randperm(len(indices), generator=self._context.generator(_SHUFFLING, self._epochs_done))
            indices = indices[shuffle]
            if self._arrange is not None and len(indices):
                indices = torch.as_tensor(self._arrange(indices.tolist()))
            self._order = Order(indices, self._batcher, self._world, self._shards)
            self._ordering_time = self._clock() - began
        return self._order

    def _current_order(self) -> Order:
        if self._build_order().share_done(self._record.steps, self._rows) >= 1 and self._started is None:
            self.end_epoch()
        return self._build_order()

    def _open(self) -> Order:
        if self._ran_dry and not self._steps:
            warnings.warn("tabs: an epoch passed without selector.observe(labels), so it is repeated", stacklevel=4)
        first, record = next(iter(self.history), self._record), self._record
        under_one_batch = self._epochs_done and record.sentences * first.steps < first.sentences
        all_seen = self._build_order().share_done(record.steps, self._rows) >= 1
        if all_seen or (self._ran_dry and (record.steps or under_one_batch)):
            self._started = None  # what the user did since the last batch is not training
            self.end_epoch()
        order = self._build_order()
        self._started, self._ran_dry, self._ordering_time = self._clock() - self._ordering_time, False, 0.0
        if self._record.sentences and not (self.history and self.history[-1] is self._record):
            self.history.append(self._record)
        return order

    def _until_done(self, items: Iterator[Item]) -> Iterator[Item]:
        for item in items:
            if self.progress >= 1:
                break
            yield item
        self._ran_dry = True

    def _sentences(self) -> Iterator[int]:
        order = self._open()
        yield from self._until_done(order.sentences_from(order.position(self._record.steps, self._rows)))

    def _batches(self) -> Iterator[list[int]]:
        yield from self._until_done(self._open().batches_from(self._record.steps))

    def _count_sentences(self) -> int:
        order = self._current_order()
        return max(0, len(order.indices) - order.position(*self._resumed_at))

    def _count_batches(self) -> int:
        ends = self._current_order().batch_ends
        return 0 if ends is None else max(0, len(ends) - self._resumed_at[0])

    def _read_clock(self, record: EpochRecord | None = None) -> None:
        assert self._started is not None
        now = self._clock()
        passed, self._started = now - self._started, now
        if self._budget and self._world.size > 1:  # the learning rate follows the time, so all must agree on it
            passed = float(self._world.max(torch.tensor(passed, dtype=torch.float64)))
        self._seconds += passed
        (record or self._record).seconds += passed

    def _batch(
        self,
        indices: Tensor,
        labels: Tensor,
        features: Tensor | None = None,
        logits: Tensor | None = None,
    ) -> Batch:
        tapped = self._tap.take()
        if features is None or logits is None:
            if tapped is None:
                cause = (
                    "the model's head was not found"
                    if self._hook is None
                    else "the head has not run since the last batch"
                )
                raise InputError(f"{cause}: call observe after the forward pass, and {NO_HEAD_ADVICE}")
            features, logits = tapped[0] if features is None else features, tapped[1] if logits is None else logits
        for name, value in (("features", features), ("logits", logits)):
            if value.dim() != 3 or value.shape[:2] != labels.shape:
                raise InputError(f"{name} has shape {list(value.shape)}, but labels has {list(labels.shape)}")
        return Batch(indices, labels.to(features.device).long(), features.detach(), logits.detach())


class _Feed(Sampler[Item], Generic[Item]):
    def __init__(self, items: Callable[[], Iterator[Item]], count: Callable[[], int]) -> None:
        self._items, self._count = items, count

    def __iter__(self) -> Iterator[Item]:
        return self._items()

    def __len__(self) -> int:
        return self._count()


def check_settings(select: str, epochs: float | None, budget: float | None, keep: float | None) -> None:
    if select not in POLICIES:
        raise InputError(f"select must be one of {', '.join(POLICIES)}; got {select!r}")
    if epochs is not None and not 0 < epochs < math.inf:
        raise InputError(f"epochs must be positive, got {epochs!r}")
    if budget is not None and not 0 < budget < math.inf:
        raise InputError(f"budget must be a positive number of seconds, got {budget}")
    if keep is not None and POLICIES[select].default_keep is None:
        keeping = [name for name, policy in POLICIES.items() if policy.default_keep]
        raise InputError(f"keep applies to {', '.join(keeping)}, not to {select}")
    if keep is not None and not 0 < keep <= 1:
        raise InputError(f"keep must be above 0 and at most 1, got {keep}")


def _dataset_size(dataset: Any, lengths: Sequence[int] | np.ndarray | None) -> int:
    if isinstance(dataset, IterableDataset) or not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise InputError(
            f"dataset must have a length and take an index, but {type(dataset).__name__} can only be iterated; "
            "pass the data set itself, loaded without streaming"
        )
    if len(dataset) == 0:
        raise InputError("dataset is empty")
    if lengths is not None and len(lengths) != len(dataset):
        raise InputError(f"lengths has {len(lengths)} entries, but dataset has {len(dataset)}")
    return len(dataset)


def _accelerate_is_running() -> bool:
    state = sys.modules.get("accelerate.state")
    return state is not None and state.is_initialized()
