"""Tells the files that tabs wrote in a run's or a study's folder from anyone else's, which are never replaced."""

import logging
import shutil
from itertools import count
from pathlib import Path
from typing import Any

from tabs import migrations, state_file, storage
from tabs.errors import InputError
from tabs.models.integrity import CONTENTS_FILE, checksum, is_own, read_contents
from tabs.models.records import RECORD_FILES
from tabs.reports import comparison, html, pages

METRICS_VERSION = 3
_log = logging.getLogger(__name__)


def _foreign(path: Path) -> InputError:
    return InputError(f"{path} was not written by tabs, and would be lost; move it away, or choose another --out")


def check_folders(*paths: Path) -> None:
    for path in paths:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file, where tabs needs a folder; move it away, or choose another --out")


def check_run(folder: Path) -> None:
    """Refuses a folder in which a run would replace a file that no run wrote."""
    model = folder / "model"
    check_folders(folder, model, folder / "checkpoints")
    for name in RECORD_FILES:
        if (folder / name).exists() and state_file.peek(folder / name, "format_version") is None:
            raise _foreign(folder / name)
    if model.is_dir() and any(model.iterdir()) and not _is_a_runs_model(model):
        raise _foreign(model)
    _check_page(folder / "report.html", pages.RUN_TITLE)
    if (folder / "metrics.json").exists():
        read_metrics(folder / "metrics.json")


def check_study(folder: Path) -> None:
    """Refuses a folder in which a study would replace a file that no study wrote."""
    _check_page(folder / "report.html", pages.COMPARISON_TITLE)
    results = folder / "results.csv"
    if results.exists() and not comparison.is_header(storage.opening(results).partition("\n")[0]):
        raise _foreign(results)
    if (folder / "metrics.json").exists():
        raise InputError(f"{folder} holds a run of tabs train, whose page would be lost; choose another --out")


def _check_page(path: Path, title: str) -> None:
    if path.exists() and (found := html.title_of(path)) != title:
        kind = {pages.RUN_TITLE: "a run of tabs train", pages.COMPARISON_TITLE: "a comparison"}.get(found)
        if kind is None:
            raise _foreign(path)
        raise InputError(f"{path.parent} holds {kind}, whose page would be lost; choose another --out")


def read_metrics(path: Path) -> dict[str, Any]:
    try:
        metrics = storage.read_json(path, METRICS_VERSION)
    except storage.NewerVersion:
        raise
    except InputError as error:
        raise InputError(f"{error}; move it away, or choose another --out") from error
    if not all(isinstance(metrics.get(name), dict) for name in ("settings", "dev", "seconds")):
        raise _foreign(path)
    return metrics


def _is_a_runs_model(folder: Path) -> bool:
    has_a_run = any(folder.with_name(name).exists() for name in (*RECORD_FILES, "metrics.json"))
    contents = read_contents(folder)
    return (has_a_run and is_own(folder)) or migrations.held_its_margins(folder, contents.files if contents else ())


def is_whole(folder: Path) -> bool:
    """Whether every file of the model is there. Their contents are checked only when it is opened."""
    contents = read_contents(folder)
    if contents is None:
        return any(folder.glob("model*.safetensors"))
    return all((folder / name).exists() for name in contents.files if name not in ("README.md", *RECORD_FILES))


def retire(old: Path, model: Path) -> None:
    """Deletes an earlier model. What someone added to it, or changed in it, moves into the new one."""
    contents, kept = read_contents(old), []
    for path in sorted(old.iterdir()):
        if contents is None:
            is_named = migrations.is_model_file(path)
            is_ours = is_named and path.is_file() and migrations.is_unedited(path)
        else:
            is_named = path.name in contents.files
            is_ours = is_named and path.is_file() and checksum(path) == contents.files[path.name]
        if not is_ours and path.name != CONTENTS_FILE:
            # An edited file gets a prefix, or it would be taken for a file of the new model.
            kept.append(path.rename(free_name(model / f"{'kept-' * is_named}{path.name}")).name)
    shutil.rmtree(old)
    if kept:
        _log.warning("%s keeps what was added to the earlier model, or changed: %s", model, ", ".join(kept))


def free_name(path: Path) -> Path:
    names = (path.with_name(f"{'kept-' * times}{path.name}") for times in count())
    return next(name for name in names if not (name.exists() or name.is_symlink()))
