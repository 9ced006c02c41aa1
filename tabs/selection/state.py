"""Saves a selection as tensors and plain values, and restores it. With several processes, call these in all."""

from dataclasses import asdict
from typing import Any

from tabs import storage
from tabs.errors import InputError
from tabs.selection.epoch_record import EpochRecord
from tabs.selection.selection import Selection

_VERSION = 3


def capture(selection: Selection) -> dict[str, Any]:
    scorer, sampler, progress = selection.scorer, selection.sampler, selection.progress
    sampler.share()
    return {
        "format_version": _VERSION,
        "identity": _identity(selection),
        "counts": [progress.epochs_done, progress.steps, progress.rows],
        "last_share": progress.last_share,
        "seconds": selection.seconds,
        "record": asdict(progress.record),
        "history": [asdict(record) for record in progress.history if record is not progress.record],
        "planned": progress.planned,
        "chosen": sampler.chosen.clone(),
        "policy": {name: value.cpu().clone() for name, value in (scorer.state | sampler.state).items()},
    }


def restore(selection: Selection, state: dict[str, Any]) -> None:
    """Restores everything but `progress.within`, which the caller works out from its own batches."""
    storage.check_version(state, _VERSION, "the selector's state")
    for name, ours in _identity(selection).items():
        if state["identity"][name] != ours:
            raise InputError(
                f"the selector's state was saved with {name} = {state['identity'][name]!r}, but this run has "
                f"{ours!r}; resume with the same data set and settings, or start without the state"
            )
    sampler, progress = selection.sampler, selection.progress
    progress.epochs_done, progress.steps, progress.rows = state["counts"]
    progress.record, progress.planned, progress.within = EpochRecord(**state["record"]), state["planned"], 0.0
    earlier = [EpochRecord(**record) for record in state["history"]]
    progress.history[:] = earlier + [progress.record] * bool(progress.rows)
    progress.last_share = state["last_share"]
    seconds = (state["seconds"][part] for part in ("total", "select", "vote"))
    progress.seconds, selection.select_time.seconds, selection.vote_time.seconds = seconds
    selection.clock.stop()
    tables = {name: value.cpu().clone() for name, value in state["policy"].items()}
    sampler.chosen = state["chosen"].cpu().clone()
    sampler.state = {name: tables.pop(name, new) for name, new in sampler.state.items()}
    selection.scorer.load(tables)


def _identity(selection: Selection) -> dict[str, Any]:
    sampler = selection.sampler
    return {
        "sentences": sampler.sentences,
        "select": selection.policy,
        "seed": sampler.streams.seed,
        "processes": sampler.world.size,
    }
