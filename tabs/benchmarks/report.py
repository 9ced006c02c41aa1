"""The two files that `tabs bench` leaves: pytest-benchmark's JSON, and a self-contained page with plots."""

import base64
import io
import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from tabs import storage
from tabs.benchmarks.results import Results
from tabs.errors import InputError
from tabs.reports import html

TITLE, RESULTS, PAGE = "tabs bench", "benchmark.json", "report.html"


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


def page(saved: dict[str, Any]) -> str:
    results = Results.of(saved)
    plots = {"How many times as fast the vote is as its rivals": ratio_plot(results)}
    plots |= {f"Each contender's time on {name}": _time_plot(results, name) for name in results.votes}
    return html.page(
        "bench",
        TITLE,
        legend=results.legend(bool(saved["failed"])),
        machine=saved["machine_info"]["tabs"],
        plots={label: _encoded(plot) for label, plot in plots.items()},
        tables=results.tables(),
        notes={"Failed": saved["failed"], "Skipped": saved["skipped"]},
    )


def ratio_plot(results: Results) -> Figure:
    names = list(results.votes)
    plot = Figure(figsize=(8, 1.5 + 0.28 * len(names)), layout="constrained")
    axes = plot.subplots()
    series = {
        "a product per draw": ("o", ["product per draw"] * len(names)),
        "one stacked product": ("s", ["stacked"] * len(names)),
        "the best rival": ("D", [results.best_rival(name) for name in names]),
    }
    for label, (marker, rivals) in series.items():
        ratios = [times or float("nan") for times in map(results.times_ours, names, rivals)]
        axes.plot(ratios, names, marker, label=label)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel=f"times as fast as the rival; left of 1, {results.kernel} loses")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(alpha=0.3, which="both")
    plot.legend(loc="outside upper center", ncols=3, frameon=False)
    return plot


def _time_plot(results: Results, workload: str) -> Figure:
    times = {name: row["ms"] for name, row in results.votes[workload].items()}
    names = sorted(times, key=times.__getitem__, reverse=True)
    plot = Figure(figsize=(8, 0.9 + 0.25 * len(names)), layout="constrained")
    axes = plot.subplots()
    colours = ["C0" if name.startswith(results.kernel) else "C7" if name == "read" else "C1" for name in names]
    axes.bar_label(axes.barh(names, [times[name] for name in names], color=colours), fmt="{:,.3g}", padding=3)
    axes.set(xlabel=f"{workload}: milliseconds", xmargin=0.1)
    return plot


def _encoded(plot: Figure) -> str:
    picture = io.BytesIO()
    plot.savefig(picture, format="png", dpi=100, metadata={"Software": None})
    return base64.b64encode(picture.getvalue()).decode()
