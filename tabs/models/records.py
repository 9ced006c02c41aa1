"""A run's two records of its training sentences: which they were (the history), and each label's margin.

A later run reads the history, so as not to score the model on text that it has seen. Sentences are stored as hashes.
Anyone who guesses a sentence can confirm it by its hash, so the records lie beside `model/` and not inside it.
"""

from pathlib import Path
from typing import Any

import torch

from tabs import migrations, state_file, storage
from tabs.data.splits.overlap import History
from tabs.models.integrity import read_contents
from tabs.models.settings import BILSTM
from tabs.models.tagger import model_folder

HISTORY_FILE, MARGINS_FILE = "history.safetensors", "margins.safetensors"
RECORD_FILES = HISTORY_FILE, MARGINS_FILE
_VERSION = 2
_KEY_SETS = "trained", "held_out", "trained_with_tags"

Record = dict[str, Any]


def save_record(path: Path, record: Record, model: Path) -> None:
    """Stores the checksums of `model`'s weights too, so that the record is ignored if another model replaces it."""
    state_file.save(path, {"format_version": _VERSION, "model": _weights_of(model), **record})


def load_record(model: Path, name: str) -> Record | None:
    """None for a model that is no longer in its run's folder."""
    model = model if model.name else model.absolute()  # "." has no name
    path = migrations.record_in_model(model, name) or (model.with_name(name) if model.name == "model" else None)
    if path is None or not path.is_file():
        return None
    record = state_file.load(path)
    storage.check_version(record, _VERSION, str(path))
    record = migrations.record(record)
    written_for, found = record["model"], _weights_of(model)
    return None if written_for and found and written_for != found else record


def _weights_of(model: Path) -> dict[str, str]:
    """The checksums of the model's weights. There are none if someone has deleted contents.json to edit the model."""
    contents = read_contents(model)
    return contents.weights if contents else {}


def history_record(history: History) -> Record:
    """Only hashes, and sorted, so that the file shows neither the texts nor their order."""
    keys = {name: torch.tensor(sorted(getattr(history, name)), dtype=torch.int64) for name in _KEY_SETS}
    return keys | {"is_complete": history.is_complete}


def has_history(model: str) -> bool:
    return any(load_record(model_folder(model), name) for name in RECORD_FILES)


def load_history(model: str) -> History:
    """Empty for a new model, and for one that came without its run's folder."""
    if model == BILSTM:
        return History()
    if saved := load_record(model_folder(model), HISTORY_FILE):
        trained, held_out, trained_with_tags = (frozenset(saved[name].tolist()) for name in _KEY_SETS)
        return History(trained, held_out, trained_with_tags, saved["is_complete"])
    margins = load_record(model_folder(model), MARGINS_FILE)
    return History(trained_with_tags=frozenset(margins["keys"].tolist() if margins else ()))
