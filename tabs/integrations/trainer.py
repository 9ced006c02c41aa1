"""transformers' Trainer with selection.

Trainer plans its steps, schedule and progress bar once, for all the data. We let it, and correct each as epochs shrink.
"""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer, TrainerCallback
from transformers.trainer_pt_utils import LengthGroupedSampler, get_length_grouped_indices
from transformers.trainer_utils import get_last_checkpoint

from tabs import state_file
from tabs.errors import InputError
from tabs.integrations.common import catch_up, check_policy, figures, resume
from tabs.integrations.selector import Selector
from tabs.selection.epoch import EpochRecord

STATE_FILE = "selector.safetensors"


class SelectiveTrainer(Trainer):
    """Takes Trainer's arguments, `select`, `gate`, and `selector_options`: further keywords for `tabs.Selector`.

    `num_train_epochs` is a ceiling, and `max_steps` stands for as many epochs as it would be on all the data.
    """

    def __init__(
        self,
        *args: Any,
        select: str = "auto",
        gate: bool = False,
        selector_options: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        check_policy(select)
        super().__init__(*args, **kwargs)
        self._select = select
        self._selector_options: dict[str, Any] = {"gate": gate} | (selector_options or {})
        self._selects = select != "none"  # otherwise nothing here may change what Trainer does
        if self._selects and self.args.n_gpu > 1:
            raise InputError(
                "DataParallel splits each batch behind the selector's back: start several GPUs with torchrun"
            )
        self._planned_steps, self._epoch_ceiling = 0, 0.0
        self._resuming_from: Path | None = None
        self._training = False
        self.selector: Selector | None = None
        if self.train_dataset is not None:
            self._new_selector(self.train_dataset)  # so that a wrong data set or head is named now
        # First, so that the other callbacks see the corrected state.
        self.callback_handler.callbacks.insert(0, _Corrections(self))

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        folder = get_last_checkpoint(self.args.output_dir) if resume_from_checkpoint is True else resume_from_checkpoint
        self._resuming_from = Path(str(folder)) / STATE_FILE if folder and self._selects else None
        if self._resuming_from is not None and not self._resuming_from.is_file():
            raise InputError(f'{self._resuming_from} is missing; resume a checkpoint without it with select="none"')
        skipped = self.args.ignore_data_skip
        self.args.ignore_data_skip = skipped or self._selects  # the selector resumes at its own place
        self._training = True
        try:
            return super().train(resume_from_checkpoint, *args, **kwargs)
        finally:
            self.args.ignore_data_skip, self._training = skipped, False
            if self.selector is not None:
                self.selector.close()

    def get_train_dataloader(self) -> Any:
        loader = super().get_train_dataloader()
        if self._selects:  # opening a loader draws a number; from dropout's stream, a resumed run would differ
            getattr(loader, "base_dataloader", loader).generator = torch.Generator().manual_seed(self.args.seed)
        return loader

    def training_step(self, model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        labels = inputs.get("labels")  # now, since compute_loss may pop them
        loss = super().training_step(model, inputs, *args, **kwargs)
        if self._selects and self.selector is not None:
            self.selector.observe(labels)
        return loss

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if self._selects and self.selector and self.selector.history and ("loss" in logs or "train_loss" in logs):
            logs.update(figures(self.selector))
        super().log(logs, *args, **kwargs)

    def _get_train_sampler(self, *args: Any, **kwargs: Any) -> Any:
        usual = super()._get_train_sampler(*args, **kwargs)
        if not self._training:
            return usual
        dataset = next(iter([*args, *kwargs.values()]), None)
        selector = self._new_selector(self.train_dataset if dataset is None else dataset, _order_like(usual))
        return selector.sampler if self._selects else usual

    def _run_epoch(self, **kwargs: Any) -> None:
        """Newer releases pass each epoch the first one's length; older ones have no such method, and measure each."""
        if self._selects:
            batches = len(kwargs["train_dataloader"])
            kwargs.update(steps_in_epoch=batches, num_update_steps_per_epoch=self._updates(batches))
        super()._run_epoch(**kwargs)

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        super()._save_optimizer_and_scheduler(output_dir)
        if self._selects and self.selector is not None:
            state = self.selector.state_dict()
            if self.args.should_save:
                state_file.save(Path(output_dir) / STATE_FILE, state)

    def _updates(self, batches: float) -> int:
        return math.ceil(batches / self.args.gradient_accumulation_steps)

    def _new_selector(self, dataset: Any, order: Callable[[list[int]], Sequence[int]] | None = None) -> Selector:
        args = self.args
        self._epoch_ceiling = args.num_train_epochs
        if hasattr(dataset, "__len__"):
            batches = len(dataset) / (args.train_batch_size * args.world_size)
            per_epoch = max(1, self._updates(math.floor(batches) if args.dataloader_drop_last else math.ceil(batches)))
            self._planned_steps = args.max_steps if args.max_steps > 0 else math.ceil(args.num_train_epochs * per_epoch)
            self._epoch_ceiling = self._planned_steps / per_epoch
        if self.selector is not None:
            self.selector.close()
        options = {
            "epochs": self._epoch_ceiling,
            "collate_fn": self._get_collator_with_removed_columns(self.data_collator, "selection"),
            "order": order,
            "seed": args.seed if args.data_seed is None else args.data_seed,
            "shard": False,
        }
        self.selector = Selector(self.model, dataset, select=self._select, **options | self._selector_options)
        return self.selector


def _order_like(sampler: Any) -> Callable[[list[int]], Sequence[int]] | None:
    """Keeps the ordering that the script asked for, within each epoch's sentences."""

    def grouped(indices: list[int]) -> list[int]:
        lengths, generator = [sampler.lengths[index] for index in indices], torch.Generator().manual_seed(indices[0])
        return [indices[at] for at in get_length_grouped_indices(lengths, sampler.batch_size, generator=generator)]

    if isinstance(sampler, LengthGroupedSampler):
        return grouped
    return sorted if isinstance(sampler, torch.utils.data.SequentialSampler) else None


class _Corrections(TrainerCallback):
    def __init__(self, trainer: SelectiveTrainer) -> None:
        self._trainer = trainer

    @property
    def _selector(self) -> Selector:
        assert self._trainer.selector is not None
        return self._trainer.selector

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._trainer._resuming_from is not None:
            resume(self._selector, state_file.load(self._trainer._resuming_from))

    def on_epoch_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        trainer, selector = self._trainer, self._selector
        if not trainer._selects:
            selector.history.append(EpochRecord(int(state.epoch or 0) + 1, len(trainer.train_dataset)))
            return
        # As if later epochs were as long as this one. That is exact in the last epoch, so Trainer ends as usual.
        updates, done = trainer._updates(len(train_dataloader)), selector.progress * trainer._epoch_ceiling
        left_of_epoch = math.floor(done + 1e-9) + 1 - done
        state.max_steps = state.global_step + math.ceil(
            updates * (trainer._epoch_ceiling - done) / left_of_epoch - 1e-6
        )
        for callback in trainer.callback_handler.callbacks:
            for bar in (getattr(callback, name, None) for name in ("training_bar", "training_tracker")):
                if bar is not None:
                    bar.total = state.max_steps

    def on_step_end(self, args: Any, state: Any, control: Any, lr_scheduler: Any = None, **_: Any) -> None:
        if self._trainer._selects:
            state.epoch = round(self._selector.progress * self._trainer._epoch_ceiling, 9)
            catch_up(
                getattr(lr_scheduler, "scheduler", lr_scheduler), self._selector.progress, self._trainer._planned_steps
            )

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not self._trainer._selects or control.should_training_stop:
            return
        self._selector.end_epoch()
        if self._selector.finished:  # sooner than planned, so Trainer has not made its last checkpoint
            control.should_training_stop = True
            control.should_save |= args.save_strategy == "steps"
            control.should_evaluate |= args.eval_strategy == "steps" and state.global_step % state.eval_steps != 0
