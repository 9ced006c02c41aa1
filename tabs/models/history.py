"""A model's record of the texts that it trained on, so that a run which goes on from it does not score on them."""

from dataclasses import fields
from pathlib import Path

import torch

from tabs import state_file, storage
from tabs.data.overlap import History
from tabs.models.margins import recorded_keys
from tabs.models.settings import BILSTM
from tabs.models.tagger import model_folder

HISTORY_FILE, _VERSION = "history.safetensors", 1


def save_history(folder: Path, history: History) -> None:
    """Only hashes, and sorted, so that the file shows neither the texts nor their order."""
    keys = {name: torch.tensor(sorted(keys), dtype=torch.int64) for name, keys in vars(history).items()}
    state_file.save(folder / HISTORY_FILE, {"format_version": _VERSION, **keys})


def load_history(model: str) -> History:
    """Empty for a new model, and for one that tabs did not train."""
    if model == BILSTM:
        return History()
    path = model_folder(model) / HISTORY_FILE
    if not path.is_file():
        return History(trained_with_tags=recorded_keys(path.parent))
    saved = state_file.load(path)
    storage.check_version(saved, _VERSION, str(path))
    return History(*(frozenset(saved[field.name].tolist()) for field in fields(History)))
