"""The manual's tables and plot for the kernels, from what `make bench publish-bench` has saved."""

import json
from functools import cache, partial
from pathlib import Path

from bench.markdown import markdown_table
from tabs.benchmarks.page import ratio_plot
from tabs.benchmarks.results import Results, figure


@cache
def saved() -> dict:
    return json.loads((Path(__file__).parent / "results/timings.json").read_text(encoding="utf-8"))


def summary(number: int) -> str:
    _, header, rows = Results.of(saved()).summaries()[number]
    return markdown_table(header, rows)


def epoch() -> str:
    (row,) = (row for row in saved()["benchmarks"] if "selector_sentences" in row["extra_info"])
    sentences, added = row["extra_info"]["selector_sentences"], row["extra_info"]["peak_bytes"] / 2**20
    return f"{sentences:,} sentences take {figure(1000 * row['stats']['median'])} ms and {added:.0f} MiB."


def save_plot(path: Path) -> None:
    ratio_plot(Results.of(saved())).savefig(path, dpi=110, metadata={"Software": None})


TABLES = {
    "machine": lambda: f"{saved()['machine_info']['tabs']}.",
    **{name: partial(summary, number) for number, name in enumerate(("vote", "share", "crf"))},
    "epoch": epoch,
}
