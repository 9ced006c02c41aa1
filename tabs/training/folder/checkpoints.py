"""What a checkpoint holds, and its files. The two newest are kept, in case one is damaged."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from tabs import state_file, storage
from tabs.errors import InputError
from tabs.training.setup import Training

_VERSION = 5
_log = logging.getLogger(__name__)


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.newest_whole: Path | None = None

    def files(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob("[0-9]" * 8 + ".safetensors"))

    def load(self) -> dict[str, Any] | None:
        """The newest checkpoint that is not damaged, or None if none was written yet."""
        files = self.files()
        for path in reversed(files):
            try:
                state = state_file.load(path)
            except InputError as error:
                _log.warning("%s", error)
                continue
            storage.check_version(state, _VERSION, str(path))
            self.newest_whole = path
            return state
        if files:
            raise InputError(f"{self.folder}: every checkpoint is damaged; --overwrite starts the run again")
        return None

    def settings(self) -> dict[str, Any] | None:
        """The settings that the run began with. No weights are read."""
        found = (state_file.peek(path, "settings") for path in reversed(self.files()))
        return next(filter(None, found), None)

    def save(self, state: dict[str, Any]) -> None:
        older = self.files()
        path = self.folder / f"{int(older[-1].stem) + 1 if older else 1:08}.safetensors"
        self.folder.mkdir(exist_ok=True)
        self._remove_unfinished()
        state_file.save(path, {"format_version": _VERSION, **state})
        for stale in set(older) - {self.newest_whole}:
            stale.unlink()
        self.newest_whole = path

    def clear(self) -> None:
        self._remove_unfinished()
        for path in self.files():
            path.unlink()
        with suppress(OSError):  # not there, or it holds someone else's files too
            self.folder.rmdir()

    def _remove_unfinished(self) -> None:
        """Removes what a killed run was writing, under our temporary name or under safetensors' own."""
        for path in [*self.folder.glob(".*.safetensors.tmp"), *self.folder.glob(".tmp??????")]:
            path.unlink()


def capture(training: Training) -> dict[str, Any]:
    """The state of a run between two steps. Every process must call this, and `restore` too."""
    device, encoder = training.tagger.device, training.tagger.student.quick_encoder
    own = {
        "random": torch.get_rng_state(),
        "device_random": None if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device),
        "margins": training.margins.state_dict(),
        "encoder": encoder.state_dict() if encoder else None,
        "totals": training.loss_totals.cpu(),
    }
    moments = training.optimizer.adam.state
    return {
        "settings": training.description,
        "weights": training.tagger.state_dict(),
        "moments": {name: moments[value] for name, value in training.tagger.named_parameters() if value in moments},
        "selector": training.selection.state_dict(),
        "within": training.selection.progress.within,
        "best": training.best.state,
        "epochs": training.epochs,
        "processes": training.world.gather(own),
    }


def restore(training: Training, state: dict[str, Any]) -> None:
    training.selection.load_state_dict(state["selector"])  # first: it refuses another number of processes
    own = state["processes"][training.world.rank]
    training.selection.progress.within = state["within"]
    if encoder := training.tagger.student.quick_encoder:
        encoder.load_state_dict(own["encoder"])
    try:
        training.tagger.load_state_dict(state["weights"])
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        raise InputError(f"the model {training.description['model']!r} has changed since: {cause}") from error
    device = training.tagger.device
    for name, moments in state["moments"].items():
        parameter = training.tagger.get_parameter(name)
        training.optimizer.adam.state[parameter] = {key: value.to(device) for key, value in moments.items()}
    training.epochs[:], training.best.state = state["epochs"], state["best"]
    training.margins.load_state_dict(own["margins"])
    training.loss_totals.copy_(own["totals"])
    torch.set_rng_state(own["random"])
    if own["device_random"] is not None and device.type != "cpu":
        torch.get_device_module(device).set_rng_state(own["device_random"], device)
