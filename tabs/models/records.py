"""What a run knows of its sentences. A hash confirms a guess, so these files lie beside `model/`, and never in it."""

from pathlib import Path
from typing import Any

from tabs import migrations, state_file, storage
from tabs.models.manifest import read_contents

HISTORY_FILE, MARGINS_FILE = "history.safetensors", "margins.safetensors"
RECORD_FILES = HISTORY_FILE, MARGINS_FILE
_VERSION = 2

Record = dict[str, Any]


def save_record(path: Path, record: Record, model: Path) -> None:
    """It names the weights in `model`, so that it is not taken for the record of a model that replaces them."""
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
    """Their checksums. There are none once someone has changed the model on purpose."""
    contents = read_contents(model)
    return contents.weights if contents else {}
