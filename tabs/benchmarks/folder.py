"""The two files that a run of the benchmarks leaves."""

import json
from pathlib import Path
from typing import Any

from tabs import storage
from tabs.benchmarks.page import MARK, page
from tabs.errors import InputError

RESULTS, PAGE = "benchmark.json", "report.html"
_MARKS = {RESULTS: '{\n "generator": "tabs bench"', PAGE: MARK}  # near the start of each


def check_free(folder: Path) -> None:
    for name, mark in _MARKS.items():
        path = folder / name
        if path.is_symlink() or (path.exists() and not _starts_with_mark(path, mark)):
            raise InputError(f"{path} was not written by tabs bench, and would be lost; choose another --out")


def save(folder: Path, saved: dict[str, Any]) -> None:
    check_free(folder)
    storage.write_text(folder / RESULTS, json.dumps({"generator": "tabs bench", **saved}, indent=1) + "\n")
    storage.write_text(folder / PAGE, page(saved))


def _starts_with_mark(path: Path, mark: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return mark.encode() in file.read(256)
