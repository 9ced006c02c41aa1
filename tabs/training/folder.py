"""A run's folder: model/, report.html and metrics.json, which is written last, and marks the run as finished."""

import os
import shutil
from pathlib import Path
from typing import Any

from tabs import storage
from tabs.errors import InputError
from tabs.reports import pages
from tabs.reports.card import model_card
from tabs.selection.teacher import save_teacher
from tabs.training.loop import Training

METRICS_VERSION = 1


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.model, self.metrics = path, path / "model", path / "metrics.json"
        self.page = path / "report.html"

    def check_free(self, overwrite: bool) -> None:
        if not overwrite and (self.metrics.exists() or self.model.exists()):
            raise InputError(f"{self.path} already holds a run; choose another --out, or pass --overwrite")

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        if not os.access(self.path, os.W_OK):
            raise InputError(f"{self.path}: cannot write there")

    def finish(self, training: Training, metrics: dict[str, Any], policy_state: dict[str, Any]) -> None:
        """An earlier run stays whole until the new model is on disk."""
        unfinished = self.path / ".model.tmp"
        shutil.rmtree(unfinished, ignore_errors=True)
        training.tagger.save(unfinished)
        training.margins.save(unfinished, training.splits.train.sentences)
        save_teacher(unfinished, policy_state)
        storage.write_text(unfinished / "README.md", model_card(metrics, training.tagger.labels))
        self.metrics.unlink(missing_ok=True)
        shutil.rmtree(self.model, ignore_errors=True)
        unfinished.rename(self.model)
        storage.write_text(self.page, pages.run_page(metrics))
        storage.write_json(self.metrics, METRICS_VERSION, metrics)
