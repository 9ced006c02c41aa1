"""A run's folder. metrics.json is written after model/ and report.html, and then the checkpoints go."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tabs import storage
from tabs.errors import InputError
from tabs.models.bilstm import BiLSTMStudent
from tabs.models.margins import MARGINS_FILE
from tabs.reports import pages
from tabs.reports.card import model_card
from tabs.selection.teacher import save_teacher
from tabs.training.checkpoints import Checkpoints
from tabs.training.state import Training

METRICS_VERSION = 2


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.model, self.metrics = path, path / "model", path / "metrics.json"
        self.page, self.checkpoints = path / "report.html", Checkpoints(path / "checkpoints")
        self.board = path / "tensorboard"

    def settings(self) -> dict[str, Any] | None:
        """Those of the run that is here, finished or not."""
        return self.checkpoints.settings() or (self.finished_metrics() or {}).get("settings")

    def finished_metrics(self) -> dict[str, Any] | None:
        """None also while a run that will replace the finished one is under way."""
        if self.checkpoints.files() or not self.metrics.exists():
            return None
        return storage.read_json(self.metrics, METRICS_VERSION)

    def check_free(self, resume: bool, overwrite: bool) -> None:
        if self.model.exists() and not (self.model / MARGINS_FILE).exists():
            raise InputError(f"{self.model} was not written by tabs, and would be lost; choose another --out")
        if (self.path / "results.csv").exists() and self.page.exists() and not self.metrics.exists():
            raise InputError(f"{self.path} holds a comparison, whose page would be lost; choose another --out")
        if overwrite:
            return
        if self.checkpoints.files():
            if not resume:
                raise InputError(f"{self.path} holds an unfinished run; pass --resume to go on, or --overwrite")
        elif self.metrics.exists() or self.model.exists():
            raise InputError(f"{self.path} already holds a run; choose another --out, or pass --overwrite")

    @contextmanager
    def claimed(self, resume: bool, overwrite: bool) -> Iterator[None]:
        with storage.locked(self.path):
            self.check_free(resume, overwrite)
            if overwrite:
                self.checkpoints.clear()
            yield

    def finish(self, training: Training, metrics: dict[str, Any], errors: list[dict[str, Any]]) -> None:
        """An earlier run stays whole until the new model is on disk."""
        unfinished, replaced = self.path / ".model.tmp", self.path / ".model.old"
        for leftover in (unfinished, replaced):
            shutil.rmtree(leftover, ignore_errors=True)
        try:
            training.tagger.save(unfinished)
            training.margins.save(unfinished, training.sentences)
            save_teacher(unfinished, training.selection.judge.state)
            is_transformer = not isinstance(training.tagger.student, BiLSTMStudent)
            storage.write_text(unfinished / "README.md", model_card(metrics, training.tagger.labels, is_transformer))
            for path in unfinished.iterdir():
                if path.is_file():
                    shutil.copymode(unfinished / "README.md", path)  # safetensors lets only the owner read
                storage.flush(path)
        except Exception as error:  # safetensors and tokenizers each raise their own kind on a full disk
            shutil.rmtree(unfinished, ignore_errors=True)
            raise InputError(f"{self.model}: cannot be written ({error}); --resume will finish the run") from error
        self.metrics.unlink(missing_ok=True)
        if self.model.exists():  # moved first, so that a kill cannot leave half of it under its name
            self.model.rename(replaced)
        unfinished.rename(self.model)
        shutil.rmtree(replaced, ignore_errors=True)
        storage.write_text(self.page, pages.run_page(metrics, errors))
        storage.write_json(self.metrics, METRICS_VERSION, metrics)
        self.checkpoints.clear()
