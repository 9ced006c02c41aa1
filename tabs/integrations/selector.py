"""The Selector: a policy's scorer, sampler and progress behind three lines of any PyTorch loop."""

import sys
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, Sampler
from tqdm import tqdm

from tabs import migrations
from tabs.encoder.binding import states_in
from tabs.errors import InputError
from tabs.integrations.accelerate_loops import accelerate_is_running
from tabs.integrations.batch_reader import Reader
from tabs.integrations.epoch_tracker import Batcher, EpochTracker
from tabs.integrations.find_head import find_decoder, resolve_head
from tabs.integrations.indexed_batches import CollateWithIndices, Indexed
from tabs.integrations.known_rows import KnownRows, Verdicts
from tabs.integrations.scan import Forward, Scanner, call_with_keywords
from tabs.selection.epoch_record import EpochRecord, Saved
from tabs.selection.policies import check_settings, ignored
from tabs.selection.progress import scheduled_share
from tabs.selection.selection import Selection
from tabs.selection.settings import SelectionSettings, TeacherSettings
from tabs_kernels.arguments import whole_number


class Selector:
    """Give `selector.sampler` to the DataLoader, and call `selector.observe(labels)` after each forward pass.

    Rows are recognised by their ids, so a loop may skip, sort or drop them. `history` has each epoch's `EpochRecord`.
    Once the run is `finished`, the sampler is empty, and a line on standard error says what was `saved`.

    Args:
        model: the student. It is read, never changed.
        dataset: the training set, with one sentence an item.
        select: "auto", "scanless", "paper", "none", "random", "topk" or "infobatch". Here the first two are alike.
        epochs: the most epochs to train. Without it or `budget`, ten.
        budget: the most seconds to train.
        keep: the share that "random", "topk" and "infobatch" keep.
        head: the model's last nn.Linear, or its name. A transformers model's is found.
        collate_fn, forward, lengths: how "paper" runs the model. `forward(model, batch)` returns
            the labels, and by default is `model(**batch)`; `lengths` lets it batch by length.
        order: rearranges each epoch's shuffled indices before `sampler` gives them out, to group by length, say.
        teacher: how the teacher learns and votes.
        seed: fixes the order and the draws.
        shard: whether the sampler splits the sentences among processes. By default it does, unless Accelerate will.
        clock: what `budget` and the reported seconds are measured by.

    Example:
        >>> import tabs, torch
        >>> model, rows = torch.nn.Linear(4, 3), [(torch.randn(5, 4), torch.randint(3, (5,))) for _ in range(16)]
        >>> selector = tabs.Selector(model, rows, epochs=2, head=model)
        >>> while not selector.finished:
        ...     for words, labels in torch.utils.data.DataLoader(rows, 8, sampler=selector.sampler):
        ...         logits = model(words)
        ...         weights = selector.observe(labels)
        >>> [record.epoch for record in selector.history]
        [1, 2]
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
        forward: Forward = call_with_keywords,
        lengths: Sequence[int] | np.ndarray | None = None,
        order: Callable[[list[int]], Sequence[int]] | None = None,
        teacher: TeacherSettings | None = None,
        seed: int = 0,
        shard: bool | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        check_settings(select, epochs, budget, keep)
        settings = SelectionSettings(select, epochs, budget, keep, teacher or TeacherSettings())
        _warn_of_ignored(settings)
        sentences, layer = _dataset_size(dataset, lengths), resolve_head(model, head)
        seed = whole_number("seed", seed, 0)
        selection = Selection(settings, sentences, layer, find_decoder(model), seed, clock)
        sampler, world = selection.sampler, selection.sampler.world
        self._selection, self._model, self._dataset, self._collate_fn = selection, model, dataset, collate_fn
        self._doubted: Tensor | None = None
        # Cached, so that each message is given once.
        warn, self._report = cache(_warn), cache(partial(_print_what_was_saved, selection))

        self._reader = Reader(model, layer, dataset, selection.scorer.reads_batches, sampler.reads_pulls)
        known_rows = KnownRows(dataset, sampler, warn)
        self._verdicts = Verdicts(known_rows, sampler, warn)
        scan = Scanner(model, dataset, collate_fn, forward, lengths, self._reader, known_rows, world)
        shards = world.size == 1 or (not accelerate_is_running() if shard is None else shard)
        on_draw = self._reader.tap.age
        self._epochs = EpochTracker(selection, scan, self._verdicts, order, shards, on_draw, self._report, warn)
        self.history: list[EpochRecord] = selection.progress.history
        self.sampler: Sampler[int] = self._epochs.sampler()

    def batch_sampler(self, batches: Batcher | Iterable[Sequence[int]]) -> Sampler[list[int]]:
        """In place of `sampler`, for a DataLoader's `batch_sampler`.

        `batches` is your batch sampler over the whole data set, whose batches then lose the dropped sentences, or a
        function from an epoch's shuffled indices to their batches, which keeps the batches full.
        """
        return self._epochs.batch_sampler(batches if callable(batches) else partial(_thinned, batches))

    def loader(
        self, batch_size: int = 1, collate_fn: Callable[[Any], Any] | None = None, **options: Any
    ) -> DataLoader[Any]:
        """A DataLoader over `sampler` that gives `(batch, indices)`, for `observe(labels, indices=indices)`.

        The indices follow rows that `collate_fn` sorts, drops or flattens. They are None where the rows cannot be
        recognised and their number has changed, and `observe` then does without. `options` go to the DataLoader.
        """
        if "batch_sampler" not in options:
            options = {"batch_size": batch_size, "sampler": self.sampler} | options
        # Opening a loader draws a number. If that came from dropout's stream, a resumed run would differ.
        options.setdefault("generator", torch.Generator().manual_seed(self._selection.sampler.streams.seed))
        collate = CollateWithIndices(collate_fn or self._collate_fn)
        return DataLoader(Indexed(self._dataset), collate_fn=collate, **options)

    @torch.compiler.disable
    def observe(
        self,
        labels: Tensor,
        *,
        features: Tensor | None = None,
        logits: Tensor | None = None,
        indices: Sequence[int] | np.ndarray | Tensor | None = None,
        position_ids: Tensor | None = None,
    ) -> Tensor:
        """Takes in one training batch. Call it after the forward pass, before the optimiser's step.

        Args:
            labels: `[batch, length]`, with -100 where a token has none.
            features, logits: by default the head's input and output. "auto" and "scanless" need the head itself.
            indices: each sentence's index in the data set. Without it, a row is found by its ids or its place.
            position_ids: in a packed batch, they restart at each sentence. By default, those that the model was given.

        Returns:
            A weight for each sentence's loss, which only "topk" and "infobatch" set to anything but 1.
        """
        selection, weights = self._selection, None
        ids = None if indices is None else _checked_ids(indices, selection.sampler.sentences)
        self._epochs.check_is_open()
        seen = self._reader.read(labels, features, logits, position_ids, None if ids is None else len(ids))
        rows, device = len(seen.labels), (seen.outputs.features if seen.outputs else labels).device
        if ids is not None and len(ids) != rows:
            raise InputError(
                f"indices has {len(ids)} entries, but the batch has {rows} sentences; "
                "if its rows are packed, pass position_ids= too"
            )
        if seen.outputs is not None:
            with selection.select_time.running(device), torch.no_grad():
                doubts = selection.scorer(seen.outputs, selection.progress.steps)
                sentences = self._epochs.next_ids(rows) if ids is None else ids
                weights = self._verdicts.add(seen, doubts, sentences, are_counted=ids is None)
                self._doubted = doubts.words
                if seen.packing and doubts.words is not None:
                    self._doubted = seen.packing.packed(doubts.words)
        self._epochs.advance(rows, device, has_indices=ids is not None)
        return torch.ones(rows, device=labels.device) if weights is None else weights

    def end_epoch(self) -> None:
        """Chooses the next epoch's sentences. Optional: the sampler does so when it is opened again.

        Until then `len(loader)` is the last epoch's, and a loader that is opened inside an epoch gives the rest of it.
        """
        self._epochs.end_epoch()

    @property
    def doubted(self) -> Tensor | None:
        """Under "auto" and "scanless": where the teacher was unsure or wrong in the last batch, `[batch, length]`."""
        return self._doubted

    @property
    def progress(self) -> float:
        """From 0 to 1, however the epochs shrink: by epochs or by time, whichever is further."""
        return self._selection.progress.done

    @property
    def finished(self) -> bool:
        """Whether `progress` has reached 1, or nothing is left to select."""
        return self._selection.progress.finished

    @property
    def saved(self) -> Saved:
        """`steps` and `sentences` so far, beside the `planned_steps` and `planned_sentences` of all the data."""
        return self._selection.saved

    @property
    def seconds(self) -> dict[str, float]:
        """`total` is the time inside epochs, `select` its part spent here, and `vote` the kernel's part of that.

        On a GPU the two parts are the device's time, whatever the clock, and asking for them waits for it.
        """
        return self._selection.seconds

    def lr_schedule(self, optimizer: torch.optim.Optimizer, warmup_steps: int = 0) -> torch.optim.lr_scheduler.LambdaLR:
        """A linear decay that reaches zero with `progress`. Step it after every optimiser step.

        Under "auto" and "scanless" it is multiplied by the epoch's share of the data set.
        """
        return torch.optim.lr_scheduler.LambdaLR(
            optimizer,
            lambda step: scheduled_share("linear", self.progress, step, warmup_steps) * self._selection.rate_factor,
        )

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values only. With several processes, call it in all of them."""
        self._verdicts.hand_over()
        encoders = [each.state_dict() for each in states_in(self._model)]
        return self._selection.state_dict() | {"encoders": encoders, "ended": self._epochs.is_at_the_end}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continues where the state was saved, in the middle of an epoch too. Load the model's weights first."""
        state = migrations.selector(state)
        self._verdicts.end_epoch(rows_are_missing=False)
        self._selection.load_state_dict(state)
        encoders = states_in(self._model)
        if len(state["encoders"]) not in (0, len(encoders)):
            _warn("the state is of a sped-up model; to resume exactly, call tabs.speed_up before load_state_dict")
        for encoder, saved in zip(encoders, state["encoders"], strict=False):
            encoder.load_state_dict(saved)
        self._epochs.resume(state["ended"])

    def close(self) -> None:
        """Takes the hooks off the model. A run that was stopped early says now what it saved."""
        self._report()
        self._reader.close()


def _thinned(batch_sampler: Iterable[Sequence[int]], chosen: list[int]) -> Iterable[Sequence[int]]:
    """Takes the dropped sentences out of a batch sampler's batches. Only torch's own are known to be safe to refill."""
    kept = set(chosen)
    if type(batch_sampler) is BatchSampler:
        indices = [index for index in batch_sampler.sampler if index in kept]
        return BatchSampler(indices, batch_sampler.batch_size, batch_sampler.drop_last)
    return filter(None, ([index for index in map(int, batch) if index in kept] for batch in batch_sampler))


def _print_what_was_saved(selection: Selection) -> None:
    if selection.progress.steps and selection.policy != "none" and selection.sampler.world.rank == 0:
        tqdm.write(f"tabs: {selection.saved}", sys.stderr)


def _checked_ids(indices: Sequence[int] | np.ndarray | Tensor, sentences: int) -> Tensor:
    ids = np.asarray(indices.tolist() if isinstance(indices, Tensor) else indices)
    if ids.ndim != 1 or ids.dtype.kind not in "iu":
        raise InputError(f"indices must hold one integer for each sentence, got {ids.dtype} {list(ids.shape)}")
    if (outside := ids[(ids < 0) | (ids >= sentences)]).size:
        raise InputError(f"indices holds {outside[0]}, but the data set has {sentences} sentences")
    return torch.from_numpy(ids.astype(np.int64))


def _warn_of_ignored(settings: SelectionSettings) -> None:
    defaults = vars(TeacherSettings())
    changed = [name for name, value in vars(settings.teacher).items() if value != defaults[name]]
    for name, readers in ignored(changed, [settings.select]).items():
        _warn(f"select={settings.select!r} ignores the teacher's {name}, which is for {' and '.join(readers)}")


def _warn(message: str) -> None:
    warnings.warn(f"tabs: {message}", stacklevel=3)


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
