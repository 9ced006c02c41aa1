"""A run's record of the texts that its model trained on, so that a run which goes on from it does not score on them."""

import torch

from tabs.data.splits.overlap import History
from tabs.models.records import HISTORY_FILE, MARGINS_FILE, RECORD_FILES, Record, load_record
from tabs.models.settings import BILSTM
from tabs.models.tagger import model_folder

_KEY_SETS = "trained", "held_out", "trained_with_tags"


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
