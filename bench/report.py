"""Turns pytest-benchmark's JSON into tables and a plot. Usage: python -m bench.report RESULTS.json FOLDER"""

import json
import sys
from collections import defaultdict
from pathlib import Path

SAME_RESULT = ("product per draw", "bayesian-torch", "stacked", "tabs torch")  # how such rivals' names begin


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def figure(value: float | None) -> str:
    return "–" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


class Results:
    def __init__(self, machine: str, rows: list[dict]) -> None:
        self.machine, self.rows = machine, rows
        self.votes: dict[str, dict[str, dict]] = defaultdict(dict)
        for row in self.rows:
            if "workload" in row:
                self.votes[row["workload"]][row["contender"]] = row
        self.contenders = list(dict.fromkeys(name for timed in self.votes.values() for name in timed))
        self.kernel = next(iter(self.contenders), "")

    @classmethod
    def read(cls, path: Path) -> "Results":
        content = json.loads(path.read_text())
        rows = [{**row["extra_info"], "ms": 1000 * row["stats"]["median"]} for row in content["benchmarks"]]
        return cls(content["machine_info"]["tabs"], rows)

    def ms(self, workload: str, contender: str, kind: str = "ms") -> float | None:
        return self.votes[workload].get(contender, {}).get(kind)

    def ratio(self, workload: str, slower: str, faster: str, kind: str = "ms") -> float | None:
        times = self.ms(workload, slower, kind), self.ms(workload, faster, kind)
        return None if None in times else times[0] / times[1]

    def best_rival(self, workload: str, kind: str = "ms") -> str:
        rivals = (name for name in self.votes[workload] if name.startswith(SAME_RESULT))
        return min(rivals, key=lambda name: self.ms(workload, name, kind), default="–")

    def markdown(self) -> str:
        sections = {
            f"How many times as fast `{self.kernel}` is": self._ratios(),
            "Beside the student's forward pass": self._students(),
            "The CRF: median milliseconds for a batch of 32 sentences": self._chains(),
            "The vote: median milliseconds": self._grid(lambda row: row["ms"]),
            "Peak memory that a call adds, in MiB, results included": self._grid(
                lambda row: None if row["peak_bytes"] is None else round(row["peak_bytes"] / 2**20, 1)
            ),
        }
        if any("device_ms" in row for row in self.rows):
            sections["The same ratios, by the device's time alone"] = self._ratios("device_ms")
            sections["The vote: the device's milliseconds"] = self._grid(lambda row: row["device_ms"])
            sections["The vote: the host's milliseconds"] = self._grid(lambda row: row["host_ms"])
        for row in self.rows:
            if "selector_sentences" in row and row["peak_bytes"] is not None:
                title = f"Choosing and shuffling an epoch of {row['selector_sentences']:,} sentences"
                sections[title] = f"{figure(row['ms'])} ms, adding at most {row['peak_bytes'] / 2**20:.0f} MiB."
        body = "\n\n".join(f"## {title}\n\n{table}" for title, table in sections.items())
        return f"# Kernel timings\n\nWritten by `bench/report.py`. {self.machine}.\n\n{body}\n"

    def _ratios(self, kind: str = "ms") -> str:
        header = ["Workload", "Tokens", "Product per draw", "Stacked", "Best rival", "which is"]
        header += ["Sampled logits, both sides", "Time ÷ one read"]
        rows = [
            [
                name,
                f"{next(iter(timed.values()))['tokens']:,}",
                *(
                    figure(self.ratio(name, rival, self.kernel, kind))
                    for rival in ("product per draw", "stacked", self.best_rival(name, kind))
                ),
                self.best_rival(name, kind),
                figure(self.ratio(name, "sampled logits", f"{self.kernel}, logits", kind)),
                figure(self.ratio(name, self.kernel, "read", kind)),
            ]
            for name, timed in self.votes.items()
        ]
        return markdown_table(header, rows)

    def _students(self) -> str:
        rows = [
            [
                row["student"],
                f"{row['tokens']:,}",
                figure(1000 * row["forward_seconds"]),
                figure(row["ms"]),
                f"{row['ms'] / 1000 / row['forward_seconds']:.3%}",
            ]
            for row in self.rows
            if "student" in row
        ]
        return markdown_table(["Student", "Words", "Forward pass, ms", "Vote, ms", "Share"], rows)

    def _chains(self) -> str:
        times: dict[str, dict[str, float]] = defaultdict(dict)
        for row in self.rows:
            if "chain" in row:
                times[row["chain"]][row["contender"]] = row["ms"] / row["batches"]
        names = list(next(iter(times.values()), []))
        rows = [
            [
                task,
                figure(timed[names[0]]),
                *(f"{figure(timed[name])} ({figure(timed[name] / timed[names[0]])}×)" for name in names[1:]),
            ]
            for task, timed in times.items()
            if set(timed) >= set(names)  # a run may have been cut short
        ]
        shares = [
            f"\n\nThe CRF adds {row['crf_adds']:.1%} to the tiny BERT's training steps."
            for row in self.rows
            if "crf_adds" in row
        ]
        return markdown_table(["Operation", *names], rows) + "".join(shares)

    def _grid(self, value) -> str:
        rows = [
            [name, *(figure(value(timed[contender]) if contender in timed else None) for contender in self.contenders)]
            for name, timed in self.votes.items()
        ]
        return markdown_table(["Workload", *self.contenders], rows)

    def plot(self, path: Path) -> None:
        from matplotlib.figure import Figure

        names = list(self.votes)
        canvas = Figure(figsize=(8, 1.6 + 0.28 * len(names)), layout="constrained")
        axes = canvas.subplots()
        series = {
            "a product per draw": ("o", lambda name: "product per draw"),
            "one stacked product": ("s", lambda name: "stacked"),
            "the best rival": ("D", self.best_rival),
        }
        for label, (marker, rival) in series.items():
            axes.plot([self.ratio(name, rival(name), self.kernel) for name in names], names, marker, label=label)
        axes.axvline(1, color="black", linewidth=1)
        axes.set(xscale="log", xlabel=f"times as fast as the rival; left of 1, {self.kernel} loses")
        axes.set_xticks([1, 2, 5, 10, 20, 50, 100], ["1", "2", "5", "10", "20", "50", "100"])
        axes.set_title(self.machine, fontsize=9)
        axes.invert_yaxis()
        axes.grid(alpha=0.3)
        canvas.legend(loc="outside upper center", ncols=3, frameon=False)
        canvas.savefig(path, dpi=110)


if __name__ == "__main__":
    results, folder = Results.read(Path(sys.argv[1])), Path(sys.argv[2])
    (folder / "timings.md").write_text(results.markdown())
    results.plot(folder / "timings.png")
    print(results.markdown())
    print(f"wrote timings.md and timings.png in {folder}")
