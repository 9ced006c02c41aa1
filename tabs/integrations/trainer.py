"""transformers' Trainer with selection.

Trainer plans its steps, schedule and progress bar once, for all the data. We let it, and correct each as epochs shrink.
"""

import inspect
import math
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, RandomSampler, SequentialSampler
from transformers import Trainer, TrainerCallback
from transformers.trainer_pt_utils import LengthGroupedSampler, get_length_grouped_indices
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

from tabs import state_file
from tabs.encoder.binding import states_in
from tabs.encoder.inspection import encoders_in
from tabs.encoder.speed_up import speed_up
from tabs.errors import InputError
from tabs.integrations.fit_head import can_fit_head, fit_head
from tabs.integrations.frameworks import (
    ROUNDING,
    catch_up,
    check_policy,
    figures,
    lower_the_rate,
    unknown_release,
    worker_settings,
)
from tabs.integrations.packed_rows import packing_of
from tabs.integrations.selector import Selector
from tabs.models.hardware import total_norm
from tabs.selection.distributed import World
from tabs.selection.epoch_record import EpochRecord

STATE_FILE = "selector.safetensors"
_EPOCH_DIGITS = 9  # a count of epochs is rounded to these, so that 2.9999999999 is 3


class SelectiveTrainer(Trainer):
    """transformers' Trainer, with selection. `trainer.selector.history` counts what was trained on.

    Unless `select` is "none", training begins with `tabs.speed_up` and `tabs.fit_head`.

    `num_train_epochs` is a ceiling, and `max_steps` stands for as many epochs as it would be on all the data.
    Evaluation and saving by steps count real steps. Each checkpoint gains a `selector.safetensors`.

    Args:
        args, kwargs: Trainer's own.
        select: "auto", "scanless", "paper", "random", or "none", which gives Trainer's own result.
        selector_options: further keywords for `tabs.Selector`.

    Example:
        >>> import tabs, tempfile, transformers
        >>> sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 9}
        >>> model = transformers.BertForTokenClassification(transformers.BertConfig(**sizes))
        >>> with tempfile.TemporaryDirectory() as out:
        ...     arguments = transformers.TrainingArguments(out, num_train_epochs=2, use_cpu=True, report_to=[])
        ...     rows = [{"input_ids": [1, 2, 3], "labels": [0, 1, 0]}] * 16
        ...     trainer = tabs.SelectiveTrainer(model, arguments, train_dataset=rows)
        ...     trainer.train().global_step  # doctest: +ELLIPSIS
        {...
        >>> trainer.selector.history[0].sentences
        16
    """

    def __init__(
        self, *args: Any, select: str = "auto", selector_options: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        check_policy(select)
        super().__init__(*args, **kwargs)
        self._select = select
        self._selector_options: dict[str, Any] = selector_options or {}
        self._selects = select != "none"  # otherwise nothing here may change what Trainer does
        if self._selects:
            _check_release()
            _check_arguments(self.args)
        self._planned_steps, self._epoch_ceiling = 0, self.args.num_train_epochs
        self._saved_step: int | None = None
        self._trained_rows = 0  # in this process, during this call of `train`
        self._resuming_from: Path | None = None
        self._training, self._rate_hooks = False, ExitStack()
        self.selector: Selector | None = None
        if self.train_dataset is not None:
            self._new_selector(self.train_dataset, self.data_collator)  # so that a wrong data set or head is named now
        # First, so that the other callbacks see the corrected state.
        self.callback_handler.callbacks.insert(0, _Corrections(self) if self._selects else _History(self))

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        folder = get_last_checkpoint(self.args.output_dir) if resume_from_checkpoint is True else resume_from_checkpoint
        self._resuming_from = Path(str(folder)) / STATE_FILE if folder and self._selects else None
        if self._resuming_from is not None and not self._resuming_from.is_file():
            raise InputError(f'{self._resuming_from} is missing; resume a checkpoint without it with select="none"')
        skipped = self.args.ignore_data_skip
        if skipped and self._resuming_from is not None:
            warnings.warn("tabs: ignore_data_skip does nothing: the selector resumes at its own place", stacklevel=2)
        self.args.ignore_data_skip = skipped or self._selects  # the selector resumes at its own place
        self._training, self._trained_rows = True, 0
        own_step: Any = self.training_step
        self.training_step: Any = partial(self._observed_step, own_step)
        try:
            return super().train(resume_from_checkpoint, *args, **kwargs)
        finally:
            self.training_step = own_step
            self._rate_hooks.close()
            self.args.ignore_data_skip, self._training = skipped, False
            if self.selector is not None:
                self.selector.close()

    def get_train_dataloader(self) -> Any:
        """While training, this is Trainer's own loader with the selector's sampler in it."""
        usual = super().get_train_dataloader()
        if not self._training:
            return usual
        args, per_epoch = self.args, max(1, self._updates(len(usual)))
        self._planned_steps = args.max_steps if args.max_steps > 0 else math.ceil(args.num_train_epochs * per_epoch)
        self._epoch_ceiling = self._planned_steps / per_epoch
        if not self._selects:
            self._new_selector(usual.dataset, usual.collate_fn)
            return usual
        batches = getattr(usual.batch_sampler, "batch_sampler", usual.batch_sampler)  # inside Accelerate's shard
        order = _order_like(getattr(batches, "sampler", batches))
        self._speed_up_model(usual.dataset, usual.collate_fn)
        selector = self._new_selector(usual.dataset, usual.collate_fn, order)
        settings = worker_settings(usual)
        if not getattr(args, "dataloader_in_order", True):
            settings["in_order"] = False
        loader = DataLoader(
            usual.dataset,
            getattr(batches, "batch_size", args.train_batch_size),
            sampler=selector.sampler,
            collate_fn=usual.collate_fn,
            drop_last=args.dataloader_drop_last,
            generator=torch.Generator().manual_seed(args.seed),  # so that opening it leaves dropout's stream alone
            **settings,
        )
        return self.accelerator.prepare(loader)

    def _run_epoch(self, **kwargs: Any) -> None:
        """Newer releases pass each epoch the first one's length. Older ones lack this method, and measure each."""
        if self._selects:
            batches = len(kwargs["train_dataloader"])
            kwargs.update(steps_in_epoch=batches, num_update_steps_per_epoch=self._updates(batches))
        super()._run_epoch(**kwargs)

    def _clip_grad_norm(self, model: Any) -> Any:
        """Clips as Trainer does, in less of a CPU's time. Older releases never call this, and clip by themselves."""
        gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
        is_whole = self.accelerator.distributed_type in ("NO", "MULTI_CPU") and self.accelerator.scaler is None
        if not (self._selects and is_whole and gradients and all(map(_is_plain_on_cpu, gradients))):
            return super()._clip_grad_norm(model)
        norm = total_norm(gradients)
        if not norm <= self.args.max_grad_norm:  # torch would multiply by 1, to spare a GPU's host this comparison
            torch.nn.utils.clip_grads_with_norm_(model.parameters(), self.args.max_grad_norm, norm)
        return norm

    def _observed_step(self, step: Callable[..., Any], model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Wraps `training_step`. An override would not do: a subclass may call its parent's any number of times."""
        labels = inputs.get("labels")  # now, since compute_loss may pop them
        if not self._selects:
            self._trained_rows += _sentences_in(inputs)
        loss = step(model, inputs, *args, **kwargs)
        if self._selects and self.selector is not None:
            self._trained_rows += len(self.selector.observe(labels))
        return loss

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if self._selects and self.selector and self.selector.history and ("loss" in logs or "train_loss" in logs):
            logs.update(figures(self.selector))
        if self._selects and logs.get("train_runtime") and "train_samples_per_second" in logs:
            rows = self._trained_rows * self.args.world_size
            logs["train_samples_per_second"] = round(rows / logs["train_runtime"], 3)
        super().log(logs, *args, **kwargs)

    def save_model(self, output_dir: str | None = None, *args: Any, **kwargs: Any) -> None:
        """Also saves the selector in a checkpoint. A callback would run only after older checkpoints are deleted."""
        super().save_model(output_dir, *args, **kwargs)
        if output_dir and self._training and Path(output_dir).name.startswith(PREFIX_CHECKPOINT_DIR):
            self._save_selector(Path(output_dir))

    def _speed_up_model(self, dataset: Any, collate: Any) -> None:
        if encoders_in(self.model) and not states_in(self.model):
            speed_up(self.model, select="auto" if self._select == "auto" else "none")
        if self._resuming_from is None and can_fit_head(self.model):
            shuffling = torch.Generator().manual_seed(self.args.seed)
            batches = DataLoader(dataset, self.args.train_batch_size, True, collate_fn=collate, generator=shuffling)
            try:
                fit_head(self.model, batches)
            except (TypeError, ValueError, KeyError) as error:  # a subclass's compute_loss may read other batches
                warnings.warn(f"tabs: the head is not fitted before training: {error}", stacklevel=2)

    def _save_selector(self, folder: Path) -> None:
        if self._selects and self.selector is not None:
            state, self._saved_step = self.selector.state_dict(), self.state.global_step
            if self.args.should_save:
                state_file.save(folder / STATE_FILE, state)

    def _updates(self, batches: float) -> int:
        return math.ceil(batches / self.args.gradient_accumulation_steps)

    def _new_selector(
        self, dataset: Any, collate: Any, order: Callable[[list[int]], Sequence[int]] | None = None
    ) -> Selector:
        if self.selector is not None:
            self.selector.close()
        options = {
            "epochs": self._epoch_ceiling if self._training else None,
            "collate_fn": collate,
            "order": order,
            "seed": self.args.seed if self.args.data_seed is None else self.args.data_seed,
            "shard": False,
        }
        self.selector = Selector(self.model, dataset, select=self._select, **options | self._selector_options)
        return self.selector


def _check_release() -> None:
    if run_epoch := getattr(Trainer, "_run_epoch", None):
        needed = {"train_dataloader", "steps_in_epoch", "num_update_steps_per_epoch"}
        fits = set(inspect.signature(run_epoch).parameters) >= needed
    else:
        loop = getattr(Trainer, "_inner_training_loop", None)
        fits = loop is not None and "epoch_dataloader" in loop.__code__.co_varnames
    if not fits:
        raise unknown_release("transformers", "Trainer._run_epoch", "SelectiveTrainer")


def _check_arguments(args: Any) -> None:
    if args.n_gpu > 1:
        raise InputError("the selector cannot see how DataParallel splits a batch: start several GPUs with torchrun")
    if args.accelerator_config.dispatch_batches and args.world_size > 1:
        raise InputError("with dispatch_batches only one process draws from the selector: turn it off")


def _is_plain_on_cpu(gradient: torch.Tensor) -> bool:
    is_dense = type(gradient) is torch.Tensor and not gradient.is_sparse
    return is_dense and gradient.is_cpu and gradient.dtype == torch.float32


def _sentences_in(inputs: dict[str, Any]) -> int:
    grid = next(value for value in (inputs.get("labels"), *inputs.values()) if isinstance(value, torch.Tensor))
    packing = packing_of(grid, inputs) if grid.dim() == 2 else None
    return len(packing.cells if packing else grid)


def _order_like(sampler: Any) -> Callable[[list[int]], Sequence[int]] | None:
    """Keeps the ordering that the script asked for, within each epoch's sentences."""

    def grouped(indices: list[int]) -> list[int]:
        lengths, generator = [sampler.lengths[index] for index in indices], torch.Generator().manual_seed(indices[0])
        return [indices[at] for at in get_length_grouped_indices(lengths, sampler.batch_size, generator=generator)]

    if isinstance(sampler, LengthGroupedSampler):
        return grouped
    if isinstance(sampler, SequentialSampler):
        return sorted
    if not isinstance(sampler, RandomSampler):
        warnings.warn(
            f"tabs: selection replaces the {type(sampler).__name__} with a random order, so batch_rebalance or a "
            'sampler of your own does nothing; "group_by_length" and "sequential" are kept',
            stacklevel=2,
        )
    return None


class _Callback(TrainerCallback):
    def __init__(self, trainer: SelectiveTrainer) -> None:
        self._trainer = trainer

    @property
    def _selector(self) -> Selector:
        assert self._trainer.selector is not None
        return self._trainer.selector


class _History(_Callback):
    """Under select="none" the selector sees no batch, so this fills its history."""

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._began, self._rows_before = time.perf_counter(), self._trainer._trained_rows
        self._selector.history.append(EpochRecord(int(state.epoch or 0) + 1, 0))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        record = self._selector.history[-1]
        record.steps, record.seconds = record.steps + 1, time.perf_counter() - self._began

    on_substep_end = on_step_end

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        rows = int(World.current().sum(torch.tensor(self._trainer._trained_rows - self._rows_before)))
        # Accelerate repeats some sentences to fill its shards.
        self._selector.history[-1].sentences = min(rows, len(self._trainer.train_dataset))


class _Corrections(_Callback):
    """Keeps Trainer's step count, schedule, progress bar and checkpoints in line with the shrinking epochs."""

    def on_train_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        if not self._trainer._planned_steps:
            raise InputError("your get_train_dataloader must return SelectiveTrainer's, which draws from the selector")
        self._trainer._rate_hooks.close()  # auto_find_batch_size begins again
        lower_the_rate(self._trainer.optimizer, self._selector, self._trainer._rate_hooks)
        if self._trainer._resuming_from is not None:
            self._selector.load_state_dict(state_file.load(self._trainer._resuming_from))
            if self._selector._epochs.resumed_at_the_end or not len(train_dataloader):  # drop_last drops what is left
                self._record_trained_rows()
                self._selector.end_epoch()

    def on_epoch_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        """Plans as if later epochs were as long as this one. That is exact in the last, so Trainer ends as usual."""
        trainer = self._trainer
        done = self._selector.progress * trainer._epoch_ceiling
        left_of_epoch = math.floor(round(done, _EPOCH_DIGITS)) + 1 - done
        steps_left = trainer._updates(len(train_dataloader)) * (trainer._epoch_ceiling - done) / left_of_epoch
        state.max_steps = state.global_step + math.ceil(steps_left - ROUNDING)
        for callback in trainer.callback_handler.callbacks:
            for bar in (getattr(callback, name, None) for name in ("training_bar", "training_tracker")):
                if bar is not None:
                    bar.total = state.max_steps

    def on_step_end(self, args: Any, state: Any, control: Any, lr_scheduler: Any = None, **_: Any) -> None:
        progress = self._selector.progress
        state.epoch = round(progress * self._trainer._epoch_ceiling, _EPOCH_DIGITS)
        catch_up(getattr(lr_scheduler, "scheduler", lr_scheduler), progress, self._trainer._planned_steps)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if control.should_training_stop:  # a checkpoint may follow, whose epoch must stay as it was planned
            return
        self._record_trained_rows()
        self._selector.end_epoch()
        if self._selector.finished:  # sooner than planned, so Trainer has not made its last checkpoint
            control.should_training_stop = True
            control.should_save |= args.save_strategy == "steps"
            control.should_evaluate |= args.eval_strategy == "steps" and state.global_step % state.eval_steps != 0

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._trainer._saved_step != state.global_step:  # a subclass has its own save_model
            self._trainer._save_selector(Path(args.output_dir, f"{PREFIX_CHECKPOINT_DIR}-{state.global_step}"))

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._record_trained_rows()

    def _record_trained_rows(self) -> None:
        """An epoch trains on fewer sentences than were chosen under `drop_last`, or if the run stops in it."""
        progress = self._selector._selection.progress
        if rows := int(World.current().sum(torch.tensor(progress.rows))):
            progress.record.sentences = min(rows, progress.record.sentences)
