"""`python -m bench.figures` writes the tables and the plots of the manual from what is saved in bench/results."""

import json
import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from bench import paper_table, race, selection
from bench.markdown import markdown_table
from tabs.benchmarks.report import ratio_plot
from tabs.benchmarks.results import Results
from tabs.benchmarks.trainer_script import WAYS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "docs/benchmarks.md", ROOT / "docs/paper.md", ROOT / "docs/timings.md"]
TIMINGS = json.loads((ROOT / "bench/results/timings.json").read_text(encoding="utf-8"))


def _saved(*prefixes: str) -> list[tuple[race.Race, dict[str, Any]]]:
    """Each race once for each processor that has run it."""
    races = {name: row for name, row in race.RACES.items() if name.startswith(prefixes)}
    paths = [(row, path) for name, row in races.items() for path in sorted(race.RESULTS.glob(f"*/{name}.json"))]
    return [(row, json.loads(path.read_text(encoding="utf-8"))) for row, path in paths]


def _script(run: dict[str, Any]) -> str:
    name = WAYS[run["way"]]
    return (name if name.startswith("the ") else f"`{name}`") + (", in bf16" if run.get("bf16") else "")


def whole_runs() -> str:
    rows = []
    for _, found in _saved("whole"):
        for run in found["runs"]:
            timed = f"{run['timed_steps']} steps, scaled up" if "timed_steps" in run else "the whole run"
            times = (
                f"{run['seconds']:,.0f}",
                timed,
                *(f"{rival['seconds'] / run['seconds']:.2f}" for rival in found["runs"][:2]),
            )
            score = f"{run['f1']:.2f}" if "f1" in run else "not scored"
            rows.append([_script(run), f"{run['steps']:,}", *times, score, found["processor"]])
    header = [
        "MiniLM, 3 epochs of CoNLL-2003",
        "Steps",
        "Seconds",
        "Timed on",
        "Times as fast as stock",
        "As the strongest",
        "Dev F1",
    ]
    return markdown_table([*header, "Processor"], rows)


def scores() -> str:
    runs, rows = [run for _, found in _saved("whole", "score") for run in found["runs"] if "f1" in run], []
    for way, gradient in (("none", "exact"), ("auto", "sampled")):
        by_seed = {run["seed"]: run["f1"] for run in reversed(runs) if run["way"] == way}
        each = [by_seed[seed] for seed in sorted(by_seed)]
        rows.append([f"`{WAYS[way]}`", gradient, f"{mean(each):.2f}", ", ".join(f"{f1:.2f}" for f1 in each)])
    return markdown_table(["MiniLM, 3 epochs of CoNLL-2003", "Gradient", "Mean dev F1", "Each seed's"], rows)


def steps() -> str:
    rows = []
    for row, found in _saved("trained", "family", "long"):
        rival, ours = runs = found["runs"]
        seconds = " / ".join(f"{run['seconds'] / run['steps']:.2f}" for run in runs)
        memory = " / ".join(f"{run['peak_mib'] / 1024:.1f}" for run in runs)
        times = str(ours["timed_steps"]), seconds, f"{rival['seconds'] / ours['seconds']:.2f}"
        rows.append([row.title, " / ".join(map(_script, runs)), *times, memory, found["processor"]])
    header = ["Model and batch", "Rival / ours", "Steps timed", "Seconds a step", "Times as fast", "Peak memory, GiB"]
    return markdown_table([*header, "Processor"], rows)


def lengths() -> str:
    cells = defaultdict[tuple[str, str], list[str]](list)
    for row, found in _saved("length"):
        plain, ours = found["runs"]
        cell = f"{ours['seconds'] / plain['seconds']:.0%} / {ours['peak_mib'] / plain['peak_mib']:.0%}"
        cells[row.title.removesuffix("-base"), found["processor"]].append(cell)
    header = ["Time / peak memory, of the plain model's", *(f"{length:,} tokens" for length in race.LENGTHS)]
    return markdown_table([*header, "Processor"], [[family, *own, name] for (family, name), own in cells.items()])


def _kernels(number: int) -> str:
    _, header, rows = Results.of(TIMINGS).summaries()[number]
    return markdown_table(header, rows)


TABLES = {
    "whole-runs": whole_runs,
    "scores": scores,
    "steps": steps,
    "lengths": lengths,
    **selection.TABLES,
    "paper": paper_table.beside_the_published,
    "machine": lambda: f"{TIMINGS['machine_info']['tabs']}.",
    **{name: partial(_kernels, number) for number, name in enumerate(("vote", "share", "crf"))},
}


def filled(page: str) -> str:
    """Writes each table between its marks, <!--name--> and <!--end-->."""
    marked = re.compile(r"<!--([\w-]+)-->\n.*?<!--end-->", re.DOTALL)
    return marked.sub(lambda found: f"<!--{found[1]}-->\n{TABLES[found[1]]()}\n\n<!--end-->", page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")
    plots = {f"paper-{preset}": paper_table.curves(paper_table.RESULTS / preset) for preset in paper_table.PUBLISHED}
    for name, plot in (plots | {"timings": ratio_plot(Results.of(TIMINGS))}).items():
        plot.savefig(ROOT / f"docs/{name}.png", dpi=110, metadata={"Software": None})
