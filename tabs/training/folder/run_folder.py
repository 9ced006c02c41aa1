"""A run's folder. The run counts as finished once metrics.json is written and the checkpoints are deleted."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tabs import migrations, storage
from tabs.errors import InputError
from tabs.models.records import HISTORY_FILE, MARGINS_FILE, RECORD_FILES, history_record, save_record
from tabs.reports import pages
from tabs.reports.card import save_card
from tabs.selection.teacher import save_teacher
from tabs.training.folder import ownership
from tabs.training.folder.checkpoints import Checkpoints
from tabs.training.settings import FolderSettings
from tabs.training.setup import Training

_log = logging.getLogger(__name__)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.model, self.metrics = path, path / "model", path / "metrics.json"
        self.page, self.checkpoints = path / "report.html", Checkpoints(path / "checkpoints")
        self.tensorboard = path / "tensorboard"

    def settings(self) -> dict[str, Any] | None:
        """The settings of the run in this folder, finished or not."""
        stored = self.checkpoints.settings() or (self.last_metrics() or {}).get("settings")
        return migrations.settings(stored) if stored else None

    def last_metrics(self) -> dict[str, Any] | None:
        """The metrics of the last run to end here, or None if another has begun since."""
        return None if self.checkpoints.files() or not self.metrics.exists() else ownership.read_metrics(self.metrics)

    def finished_metrics(self) -> dict[str, Any] | None:
        """As `last_metrics`, but None if that run's model is gone."""
        metrics = self.last_metrics()
        return metrics if metrics and ownership.is_whole(self.model) else None

    def check_free(self, keeping: FolderSettings) -> None:
        ownership.check_run(self.path)
        if keeping.overwrite or keeping.resume:
            return
        if self.checkpoints.files():
            raise InputError(f"{self.path} holds an unfinished run; pass --resume to go on, or --overwrite")
        if self.metrics.exists() or self._has_model():
            raise InputError(f"{self.path} already holds a run; choose another --out, or pass --overwrite")

    @contextmanager
    def claimed(self, keeping: FolderSettings) -> Iterator[None]:
        """Locks the folder against other runs, and makes it ready for this one."""
        with storage.locked(self.path):
            self.check_free(keeping)
            if keeping.overwrite:
                self.checkpoints.clear()
            elif keeping.resume and not self.checkpoints.files():
                self._start_again()
            yield

    def finish(self, training: Training, metrics: dict[str, Any], errors: list[dict[str, Any]]) -> None:
        """Writes the model, its records, the report and the metrics. An earlier run stays until they are on disk."""
        # If model/ is a link to an empty place, the model goes there. Any other target may be in use, and is left.
        model = self.model.resolve() if self.model.is_symlink() and not self._has_model() else self.model
        unfinished, replaced = model.with_name(".model.tmp"), model.with_name(".model.old")
        records = self.path / ".records.tmp"
        _remove(unfinished, records)
        try:
            _write_model(unfinished, training, metrics)
            _write_records(records, training, unfinished)
        except Exception as error:  # safetensors and tokenizers each raise their own kind on a full disk
            _remove(unfinished, records)
            raise InputError(f"{self.model}: cannot be written ({error}); --resume will finish the run") from error
        ownership.check_run(self.path)  # someone may have put a file here meanwhile
        self.metrics.unlink(missing_ok=True)
        if model.is_symlink():
            _log.warning("%s is now a folder; %s, which it linked to, stays as it is", model, model.resolve())
            model.unlink()
        if model.exists():  # moved first, so that a kill cannot leave half of it under its name
            if replaced.exists():
                ownership.retire(replaced, model)
            model.rename(replaced)
        for name in RECORD_FILES:  # moved while there is no model, so that a kill cannot pair the wrong ones
            (records / name).replace(self.path / name)
        unfinished.rename(model)
        records.rmdir()
        if replaced.exists():
            ownership.retire(replaced, model)
        storage.write_text(self.page, pages.run_page(metrics, errors))
        storage.write_json(self.metrics, ownership.METRICS_VERSION, metrics)
        self.checkpoints.clear()

    def _has_model(self) -> bool:
        return self.model.is_dir() and any(self.model.iterdir())

    def _start_again(self) -> None:
        if self.metrics.exists():
            _log.warning("%s is gone, or a part of it, so the run starts again", self.model)
        elif self._has_model():
            aside = self.model.rename(ownership.free_name(self.model))
            _log.warning(
                "%s has no checkpoint and no metrics, so it starts again; its model is now %s", self.path, aside
            )


def _write_model(folder: Path, training: Training, metrics: dict[str, Any]) -> None:
    tagger = training.tagger
    folder.mkdir(parents=True)
    save_teacher(folder, training.selection.scorer.state)
    save_card(folder, metrics, tagger)
    tagger.save(folder)
    for path in folder.iterdir():
        if path.is_file():
            shutil.copymode(folder / "README.md", path)  # safetensors lets only the owner read
        storage.flush(path)


def _write_records(folder: Path, training: Training, model: Path) -> None:
    folder.mkdir()
    save_record(folder / HISTORY_FILE, history_record(training.splits.history), model)
    save_record(folder / MARGINS_FILE, training.margins.record(training.sentences), model)
    for path in folder.iterdir():
        shutil.copymode(model / "README.md", path)


def _remove(*folders: Path) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
