"""A run's checkpoint files. The two newest are kept, so that one survives damage to the other."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tabs import state_file, storage
from tabs.errors import InputError

_VERSION = 5


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.newest_whole: Path | None = None

    def files(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob("[0-9]" * 8 + ".safetensors"))

    def load(self, warn: Callable[[str], None]) -> dict[str, Any] | None:
        """The newest that is whole, or None if none was written yet."""
        files = self.files()
        for path in reversed(files):
            try:
                state = state_file.load(path)
            except InputError as error:
                warn(str(error))
                continue
            storage.check_version(state, _VERSION, str(path))
            self.newest_whole = path
            return state
        if files:
            raise InputError(f"{self.folder}: every checkpoint is damaged; --overwrite starts the run again")
        return None

    def settings(self) -> dict[str, Any] | None:
        """Those that the run began with, without reading its weights."""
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
        """What a killed run was writing, under our temporary name or under safetensors' own."""
        for path in [*self.folder.glob(".*.safetensors.tmp"), *self.folder.glob(".tmp??????")]:
            path.unlink()
