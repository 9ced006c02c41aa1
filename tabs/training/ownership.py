"""Which files in a run's or a study's folder tabs wrote. No other file is ever replaced."""

import logging
import shutil
from itertools import count
from pathlib import Path
from typing import Any

from tabs import migrations, state_file, storage
from tabs.errors import InputError
from tabs.models.integrity import is_own
from tabs.models.manifest import CONTENTS_FILE, checksum, read_contents
from tabs.models.records import RECORD_FILES
from tabs.reports import comparison, html, pages

METRICS_VERSION = 3
_log = logging.getLogger(__name__)


def foreign(path: Path) -> InputError:
    return InputError(f"{path} was not written by tabs, and would be lost; move it away, or choose another --out")


def check_folders(*paths: Path) -> None:
    for path in paths:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file, where tabs needs a folder; move it away, or choose another --out")


def check_page(path: Path, title: str) -> None:
    if path.exists() and (found := html.title_of(path)) != title:
        kind = {pages.RUN_TITLE: "a run of tabs train", pages.COMPARISON_TITLE: "a comparison"}.get(found)
        if kind is None:
            raise foreign(path)
        raise InputError(f"{path.parent} holds {kind}, whose page would be lost; choose another --out")


def check_results(path: Path) -> None:
    if path.exists() and not comparison.is_header(storage.opening(path).partition("\n")[0]):
        raise foreign(path)


def read_metrics(path: Path) -> dict[str, Any]:
    try:
        metrics = storage.read_json(path, METRICS_VERSION)
    except storage.NewerVersion:
        raise
    except InputError as error:
        raise InputError(f"{error}; move it away, or choose another --out") from error
    if not all(isinstance(metrics.get(name), dict) for name in ("settings", "dev", "seconds")):
        raise foreign(path)
    return metrics


def check_records(run: Path) -> None:
    for name in RECORD_FILES:
        if (run / name).exists() and state_file.peek(run / name, "format_version") is None:
            raise foreign(run / name)


def is_a_runs_model(folder: Path) -> bool:
    has_a_run = any(folder.with_name(name).exists() for name in (*RECORD_FILES, "metrics.json"))
    contents = read_contents(folder)
    return (has_a_run and is_own(folder)) or migrations.held_its_margins(folder, contents.files if contents else ())


def is_whole(folder: Path) -> bool:
    """Whether all that a model needs is there. What the files hold is checked when it is opened."""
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
            # Under its own name, a changed file of the old model's would pass for one of the new model's.
            kept.append(path.rename(free_name(model / f"{'kept-' * is_named}{path.name}")).name)
    shutil.rmtree(old)
    if kept:
        _log.warning("%s keeps what was added to the earlier model, or changed: %s", model, ", ".join(kept))


def free_name(path: Path) -> Path:
    names = (path.with_name(f"{'kept-' * times}{path.name}") for times in count())
    return next(name for name in names if not (name.exists() or name.is_symlink()))
