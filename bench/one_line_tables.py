"""The manual's tables for `tabs.speed_up`, from the races that bench.one_line has saved so far."""

import json
import statistics
from typing import Any

from bench.markdown import markdown_table
from bench.one_line import RESULTS
from bench.shapes import SHAPES
from tabs.benchmarks.trainer_script import WAYS

Run = dict[str, Any]
_NAMES = {way: f"`{name}`" if "_up" in name else name for way, name in WAYS.items()}
_NAMES |= {"tabs.train": "`tabs.train`, without selection"}


def saved(pattern: str) -> list[Run]:
    paths = sorted(RESULTS.glob(f"{pattern}.json"))
    return [run for path in paths for run in json.loads(path.read_text(encoding="utf-8"))["runs"]]


def _scores(runs: list[Run]) -> str:
    found = [run["f1"] for run in sorted(runs, key=lambda run: run["seed"]) if "f1" in run]
    each = f" ({', '.join(f'{score:.2f}' for score in found)})" if len(found) > 1 else ""
    return f"{statistics.mean(found):.2f}{each}" if found else "–"


def whole_runs() -> str:
    rows = []
    for task, title in (("conll", "all four types"), ("misc", "MISC only")):
        timed = {run["way"]: run for run in saved(f"time-{task}")}
        scored = [run for run in (*timed.values(), *saved("score-*")) if run["task"] == task]
        for way, epochs in sorted({(run["way"], run["epochs"]) for run in scored if timed}, key=_in_order):
            seconds = timed[way]["seconds"] * epochs / timed[way]["epochs"]
            own = [run for run in scored if (run["way"], run["epochs"]) == (way, epochs)]
            times = [f"{seconds:,.0f}", f"{timed['stock']['seconds'] / seconds:.2f}"]
            rows.append([title, _NAMES[way], f"{epochs:g}", *times, _scores(own)])
        for own, stock in [saved("selective")] if task == "conll" and saved("selective") else []:
            times = [f"{own['seconds']:,.0f}", f"{stock['seconds'] / own['seconds']:.2f}"]
            rows.append([title, _NAMES[own["way"]], f"{own['epochs']:g}", *times, _scores([own])])
    return markdown_table(["Labels", "Script", "Epochs", "Seconds", "Times as fast", "Dev F1 (each seed)"], rows)


def _in_order(row: tuple[str, float]) -> tuple[float, int]:
    return -row[1], list(WAYS).index(row[0])


def families() -> str:
    rows = []
    for family in SHAPES:
        if runs := saved(f"family-{family}"):
            stock, ours = runs
            steps = [f"{run['seconds'] / run['planned_steps']:.2f}" for run in runs]
            rows.append([family, ours["savings"]["path"], *steps, f"{stock['seconds'] / ours['seconds']:.2f}"])
    header = ["Shape", "Path", "Stock, seconds a step", "Sped up", "Times as fast"]
    return markdown_table(header, rows)


def standing_aside() -> str:
    rows = []
    for name, title in (("penn", "MiniLM, Penn tags of UD EWT"), ("tiny", "tiny BERT, CoNLL-2003")):
        if runs := saved(f"aside-{name}"):
            auto, none = runs
            calls = "{selecting_calls} of {calls}".format(**auto["savings"])
            times = [
                f"{none['seconds']:.1f}",
                f"{auto['seconds']:.1f}",
                f"{auto['seconds'] / none['seconds'] - 1:+.1%}",
            ]
            rows.append([title, f"{auto['epochs']:g}", *times, calls, f"{none['f1']:.2f} / {auto['f1']:.2f}"])
    header = ["Student, corpus", "Epochs", '`select="none"`, seconds', "Default", "Difference", "Steps that selected"]
    return markdown_table([*header, "Dev score of each"], rows)


def small_data() -> str:
    runs, rows = saved("small-*"), []
    for way in dict.fromkeys(run["way"] for run in runs):
        own = [run for run in runs if run["way"] == way]
        rows.append([_NAMES[way], f"{statistics.mean(run['seconds'] for run in own):.1f}", _scores(own)])
    return markdown_table(["Script", "Seconds", "Dev F1 (each seed)"], rows)


TABLES = {"one-line": whole_runs, "families": families, "aside": standing_aside, "small": small_data}
