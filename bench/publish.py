"""Fills the tables of the kernels' pages from bench/results, and draws their plot. Usage: python -m bench.publish"""

import json
import re
from pathlib import Path

from bench import heads_table
from bench.markdown import markdown_table
from tabs.benchmarks.page import ratio_plot
from tabs.benchmarks.results import Results, figure

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "docs" / name for name in ("timings.md", "structured.md")]


def saved(name: str) -> dict:
    return json.loads((ROOT / "bench" / "results" / f"{name}.json").read_text(encoding="utf-8"))


def parts() -> dict[str, str]:
    timings = saved("timings")
    vote, share, crf = (markdown_table(header, rows) for _, header, rows in Results.of(timings).summaries())
    (epoch,) = (row for row in timings["benchmarks"] if "selector_sentences" in row["extra_info"])
    sentences, added = epoch["extra_info"]["selector_sentences"], epoch["extra_info"]["peak_bytes"] / 2**20
    return {
        "machine": f"{timings['machine_info']['tabs']}.",
        "vote": vote,
        "share": share,
        "crf": crf,
        "epoch": f"{sentences:,} sentences take {figure(1000 * epoch['stats']['median'])} ms and {added:.0f} MiB.",
        "heads": heads_table.table(saved("heads")),
    }


def filled(page: str) -> str:
    made = parts()
    return re.sub(
        r"<!--(\w+)-->\n.*?<!--end-->", lambda at: f"<!--{at[1]}-->\n{made[at[1]]}\n\n<!--end-->", page, flags=re.S
    )


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")
    ratio_plot(Results.of(saved("timings"))).savefig(
        ROOT / "docs" / "timings.png", dpi=110, metadata={"Software": None}
    )
