"""The two files that a run of the benchmarks leaves."""

import json
from pathlib import Path
from typing import Any

from tabs import storage
from tabs.benchmarks.page import TITLE, page
from tabs.errors import InputError
from tabs.reports import html

RESULTS, PAGE = "benchmark.json", "report.html"


def check_free(folder: Path) -> None:
    is_ours = {
        folder / RESULTS: storage.opening(folder / RESULTS).startswith(f'{{\n "generator": "{TITLE}"'),
        folder / PAGE: html.title_of(folder / PAGE) == TITLE,
    }
    for path in is_ours:
        if path.is_symlink() or (path.exists() and not is_ours[path]):
            raise InputError(f"{path} was not written by tabs bench, and would be lost; choose another --out")


def save(folder: Path, saved: dict[str, Any]) -> None:
    check_free(folder)
    storage.write_text(folder / RESULTS, json.dumps({"generator": TITLE, **saved}, indent=1) + "\n")
    storage.write_text(folder / PAGE, page(saved))
