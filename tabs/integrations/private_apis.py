"""The private names of transformers and Lightning that tabs needs, where they document no hook for the job."""

import copy
import inspect
from collections.abc import Callable
from importlib import metadata
from typing import Any

from tabs.errors import InputError

_EPOCH_ARGUMENTS = {"train_dataloader", "steps_in_epoch", "num_update_steps_per_epoch"}


class MeasuringEachEpoch:
    """For a Trainer. Newer releases pass each epoch the first one's length; older ones measure each themselves."""

    _selects: bool
    _updates: Callable[..., int]

    @staticmethod
    def _check_trainer(trainer_class: type) -> None:
        if run_epoch := getattr(trainer_class, "_run_epoch", None):
            fits = set(inspect.signature(run_epoch).parameters) >= _EPOCH_ARGUMENTS
        else:
            loop = getattr(trainer_class, "_inner_training_loop", None)
            fits = loop is not None and "epoch_dataloader" in loop.__code__.co_varnames
        if not fits:
            raise _unknown_release("transformers", "Trainer._run_epoch", "SelectiveTrainer")

    def _run_epoch(self, **kwargs: Any) -> None:
        if self._selects:
            batches = len(kwargs["train_dataloader"])
            kwargs.update(steps_in_epoch=batches, num_update_steps_per_epoch=self._updates(batches))
        super()._run_epoch(**kwargs)  # type: ignore[misc]


class LoaderSource:
    """Puts a function of ours where Lightning asks for its training loader, even one that was passed to `fit`."""

    def __init__(self, trainer: Any, replacement: Callable[[], Any]) -> None:
        self._loop = trainer.fit_loop
        self._own: Any = getattr(self._loop, "_data_source", None)
        if not hasattr(self._own, "dataloader"):
            raise _unknown_release("lightning", "fit_loop._data_source", "SelectionCallback")
        self._loop._data_source = copy.copy(self._own)
        self._loop._data_source.dataloader = replacement

    def users_loader(self) -> Any:
        return self._own.dataloader()

    def put_back(self) -> None:
        self._loop._data_source = self._own


def _unknown_release(package: str, name: str, user: str) -> InputError:
    return InputError(
        f"{package} {metadata.version(package)} lacks the {name} that {user} needs: install an earlier {package} "
        "or a later tabs, or use tabs.Selector in a loop of your own"
    )
