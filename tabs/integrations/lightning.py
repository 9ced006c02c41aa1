"""Selection as a Lightning callback."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler, SequentialSampler

from tabs.errors import InputError
from tabs.integrations.frameworks import (
    catch_up,
    check_policy,
    figures,
    lower_the_rate,
    unknown_release,
    worker_settings,
)
from tabs.integrations.selector import Selector

try:
    from lightning.pytorch import Callback
except ImportError as error:
    raise ImportError("tabs.SelectionCallback needs Lightning: install tabs with its lightning extra") from error


def _labels_by_key(batch: Any) -> Tensor:
    if not isinstance(batch, Mapping) or "labels" not in batch:
        raise InputError('a batch has no "labels": pass labels=, a function from a batch to its labels')
    return batch["labels"]


class SelectionCallback(Callback):
    """Add it to the Trainer's callbacks; it puts its sampler into the training DataLoader itself.

    `max_epochs` is a ceiling. `callback.selector` is there once fitting has begun.

    Args:
        select: "auto", "scanless", "paper", "random" or "none".
        labels: finds a batch's labels; by default they are under "labels".
        options: further keywords for `tabs.Selector`.

    Example:
        >>> import lightning, tabs
        >>> callback = tabs.SelectionCallback(labels=lambda batch: batch[1])
        >>> trainer = lightning.Trainer(max_epochs=10, callbacks=[callback], logger=False)
        >>> callback in trainer.callbacks
        True
    """

    def __init__(self, select: str = "auto", labels: Callable[[Any], Tensor] = _labels_by_key, **options: Any) -> None:
        check_policy(select)
        self._options, self._labels = {"select": select, **options}, labels
        self.selector: Selector | None = None
        self._saved: dict[str, Any] | None = None
        self._unobserved: Any = None
        self._rate_hooks = ExitStack()

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage != "fit":
            return
        if (trainer.max_steps > 0 and not trainer.fast_dev_run) or trainer.max_epochs is None or trainer.max_epochs < 1:
            raise InputError(
                "SelectionCallback follows the run by epochs: give the Trainer max_epochs, and no max_steps"
            )
        # Lightning asks this private object for the training loader, even for one that was passed to `fit`.
        self._source: Any = getattr(trainer.fit_loop, "_data_source", None)
        if not hasattr(self._source, "dataloader"):
            raise unknown_release("lightning", "fit_loop._data_source", "SelectionCallback")
        trainer.fit_loop._data_source = copy.copy(self._source)
        trainer.fit_loop._data_source.dataloader = self._training_loader
        # Without reloading, Lightning keeps the first epoch's length and silently skips validation.
        self._reloading = trainer.reload_dataloaders_every_n_epochs
        trainer.reload_dataloaders_every_n_epochs = 1
        self._validation_interval = trainer.val_check_interval
        self._trainer, self.selector = trainer, None

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            self._rate_hooks.close()
            trainer.fit_loop._data_source = self._source
            trainer.reload_dataloaders_every_n_epochs = self._reloading
            trainer.val_check_interval = self._validation_interval
            if self.selector is not None:
                self.selector.close()

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        trainer.should_stop |= self._selector.finished
        self._rate_hooks.close()  # a fit that failed had no teardown
        for optimizer in trainer.optimizers:
            lower_the_rate(optimizer, self._selector, self._rate_hooks)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._unobserved, self._steps_before = batch, trainer.global_step

    def on_before_backward(self, trainer: Any, pl_module: Any, loss: Tensor) -> None:
        self._observe()

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._observe()  # a skipped step has no backward pass
        # Here, not at the epoch's end, so that a checkpoint made after validation holds the next epoch's choice.
        if trainer.is_last_batch or batch_idx + 1 == trainer.num_training_batches:
            pl_module.log_dict(figures(self._selector), on_step=False, on_epoch=True, batch_size=1, sync_dist=True)
            self._selector.end_epoch()
            trainer.should_stop |= self._selector.finished
        planned_steps = trainer.max_epochs * -(-self._full_epoch // trainer.accumulate_grad_batches)
        for config in trainer.lr_scheduler_configs:
            if config.interval == "step" and trainer.global_step > self._steps_before:
                catch_up(config.scheduler, self._selector.progress, planned_steps / config.frequency)

    def state_dict(self) -> dict[str, Any]:
        return self.selector.state_dict() if self.selector else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved = state_dict

    @property
    def _selector(self) -> Selector:
        assert self.selector is not None
        return self.selector

    def _observe(self) -> None:
        batch, self._unobserved = self._unobserved, None
        if batch is not None:
            self._selector.observe(self._labels(batch))

    def _training_loader(self) -> DataLoader[Any]:
        if self.selector is None:
            self._loader = self._selecting(self._source.dataloader())
        if isinstance(self._validation_interval, int) and self._trainer.check_val_every_n_epoch is not None:
            # Lightning refuses an interval longer than the epoch, which may have shrunk below it.
            self._trainer.val_check_interval = max(1, min(self._validation_interval, len(self._loader)))
        return self._loader

    def _selecting(self, given: Any) -> DataLoader[Any]:
        if type(given) is not DataLoader:
            raise InputError(f"SelectionCallback needs one plain training DataLoader, got {type(given).__name__}")
        trainer = self._trainer
        own_batches: Any = given.batch_sampler
        own_order = type(own_batches.sampler) if type(own_batches) is BatchSampler else None
        options = {
            "epochs": trainer.max_epochs,
            "collate_fn": given.collate_fn,
            "seed": torch.initial_seed() if trainer.world_size == 1 else 0,
            "shard": True,
        }
        if own_order is SequentialSampler and trainer.world_size == 1:
            options["order"] = sorted
        if self._saved:
            options["seed"] = self._saved["identity"]["seed"]
        self.selector = selector = Selector(trainer.lightning_module, given.dataset, **options | self._options)

        def refilled(chosen: list[int]) -> BatchSampler:
            size = own_batches.batch_size
            return BatchSampler(chosen, size, own_batches.drop_last and len(chosen) >= size)

        is_usual = own_order in (RandomSampler, SequentialSampler, DistributedSampler)
        batches: Any = selector.batch_sampler(refilled if is_usual else own_batches)
        limit, count = trainer.limit_train_batches, len(batches)
        self._full_epoch = min(count, limit) if isinstance(limit, int) else int(count * limit)
        if self._saved:
            selector.load_state_dict(self._saved)
            if selector._epochs.resumed_at_the_end:  # Lightning goes by the loader's length
                selector.end_epoch()
            self._saved = None
        settings = {name: getattr(given, name) for name in ("collate_fn", "generator", "in_order")}
        settings |= worker_settings(given)
        loader = DataLoader(given.dataset, batch_sampler=_WholeEpochs(batches, selector), **settings)
        # Lightning shards any loader whose `sampler` is not a DistributedSampler; these batches are sharded already.
        vars(loader)["sampler"] = DistributedSampler(given.dataset, trainer.world_size, trainer.global_rank)
        return loader


class _WholeEpochs:
    """After a resume within an epoch, Lightning counts the batches done before it, so they belong in the length."""

    def __init__(self, batches: Any, selector: Selector) -> None:
        self._batches, self._selector = batches, selector

    def __iter__(self) -> Iterator[list[int]]:
        return iter(self._batches)

    def __len__(self) -> int:
        return len(self._batches) + self._selector._epochs.resumed_at[0]
