"""What `tabs.train` returns."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from tabs import migrations, storage
from tabs.errors import InputError
from tabs.inference.predictor import Inputs, Predictor
from tabs.models.hardware import choose_device
from tabs.models.tagger import Tagger
from tabs.reports.card import save_card
from tabs.reports.text import split_name


class Run:
    """A finished run. `metrics` is what metrics.json holds, and `folder` is `out`, or None."""

    def __init__(
        self, metrics: dict[str, Any], folder: Path | None, device: str = "auto", tagger: Tagger | None = None
    ) -> None:
        self.metrics, self.folder, self._device, self._trained = metrics, folder, device, tagger

    def predict(self, inputs: Inputs) -> Any:
        """As `tabs.load(...).predict`."""
        return Predictor(self._tagger, migrations.settings(self.metrics["settings"])["cut"]).predict(inputs)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the model and its card, for `tabs.load`, into a folder that is new or empty.

        Like a run's `model/`, it is fit to publish, and has no record of the training sentences. To go on from a run
        with its dev set kept unseen, give the run an `out`.
        """
        folder = storage.user_path(folder)
        if any(folder.glob("*")):
            raise InputError(f"{folder} is not empty; choose another folder")
        tagger = self._tagger
        folder.mkdir(parents=True, exist_ok=True)
        save_card(folder, self.metrics, tagger)
        tagger.save(folder)

    def __repr__(self) -> str:
        score = f"{split_name(self.metrics)} score {100 * self.metrics['dev']['f1']:.2f}"
        return f"<Run: {score} after {self.metrics['steps']} steps>"

    @cached_property
    def _tagger(self) -> Tagger:
        """A run that an earlier process finished is opened only when it is needed."""
        return self._trained or Tagger.load(str(self.folder)).to(choose_device(self._device))
