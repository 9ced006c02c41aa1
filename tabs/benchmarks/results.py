"""Turns pytest-benchmark's medians into tables of ratios, and says what their terms mean."""

from collections import defaultdict
from typing import Any, NamedTuple

Row = dict[str, Any]  # a benchmark's labels, and its median under "ms"

_SAME_RESULT = ("product per draw", "bayesian-torch", "stacked", "tabs torch")  # how such rivals' names begin
_COLUMNS = (
    "A time is the median of its calls; beside it stand the fastest call and the slowest. Reads is that time over the "
    "time to read the features once. × is a rival's time over ours."
)
_CHECKED = (
    "Every contender's result was checked against ours: the same labels and CRF scores up to rounding, and the same "
    "frequencies up to the chance in its own draws."
)
# A contender's name is a list of these, with commas between.
_TERMS = {
    "tabs cpu": "our C kernel",
    "tabs triton": "our Triton kernel",
    "tabs torch": "our fallback in plain torch",
    "read": "one sum over the features, which no vote can beat",
    "product per draw": "a loop with one matrix product for each draw of the weights",
    "bayesian-torch": "that loop with the library's Bayesian layer",
    "stacked": "one matrix product with all the draws' weights side by side",
    "screened": "skips the draws for tokens whose best class leads by far, as we do",
    "no screen": "draws for every token",
    "sampled logits": "draws each token's logits in place of the weights, which is another vote",
    "logits": "our form of sampled logits",
    "compiled": "under torch.compile",
    "tf32": "products in tf32, which are less exact than ours",
    "bf16": "products in bf16, which are less exact than ours",
    "graph": "replayed as a CUDA graph",
}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def row_of(labels: dict[str, Any], stats: Any) -> Row:
    return labels | {"ms": 1000 * stats["median"], "range_ms": [1000 * stats["min"], 1000 * stats["max"]]}


def figure(value: float | None) -> str:
    return "–" if value is None else f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def ratio(slower: float | None, faster: float | None) -> float | None:
    return slower / faster if slower is not None and faster else None


class Results:
    """`kind` is the time that counts: "ms", or on a GPU also "device_ms" and "host_ms"."""

    def __init__(self, rows: list[Row], kind: str = "ms") -> None:
        self.kind = kind
        self.votes: dict[str, dict[str, Row]] = defaultdict(dict)
        self.crfs: dict[str, dict[str, float]] = defaultdict(dict)
        for row in rows:
            if "workload" in row:
                self.votes[row["workload"]][row["contender"]] = row
            elif "chain" in row:
                self.crfs[row["chain"]][row["contender"]] = row[kind] / row["batches"]
        timed = {row.get("contender", "").split(",")[0] for row in rows}
        self.kernel = next((name for name in ("tabs cpu", "tabs triton") if name in timed), "tabs torch")

    @classmethod
    def of(cls, saved: dict[str, Any]) -> "Results":
        return cls([row_of(each["extra_info"], each["stats"]) for each in saved["benchmarks"]])

    def ms(self, workload: str, contender: str) -> float | None:
        return self.votes[workload].get(contender, {}).get(self.kind)

    def times_ours(self, workload: str, contender: str) -> float | None:
        return ratio(self.ms(workload, contender), self.ms(workload, self.kernel))

    def best_rival(self, workload: str) -> str:
        rivals = (name for name in self.votes[workload] if name.startswith(_SAME_RESULT) and name != self.kernel)
        return min(rivals, key=lambda name: self.votes[workload][name][self.kind], default="–")

    def legend(self, has_failures: bool) -> list[str]:
        used = {term for timed in self.votes.values() for name in timed for term in name.split(", ")}
        checked = "Contenders listed as failed did not give our result, or did not run." if has_failures else _CHECKED
        return [_COLUMNS, checked, *(f"{term}: {meaning}" for term, meaning in _TERMS.items() if term in used)]

    def tables(self) -> list[Table]:
        return [table for table in (*map(self._contenders, self.votes), *self.summaries()) if table.rows]

    def summaries(self) -> list[Table]:
        return [self._best(), self._students(), self._crf()]

    def _reads(self, workload: str, contender: str) -> float | None:
        return ratio(self.ms(workload, contender), self.ms(workload, "read"))

    def _contenders(self, workload: str) -> Table:
        timed = self.votes[workload]
        shape = "{tokens:,} tokens, hidden {hidden}, {classes} classes, {draws} draws, {dtype}"
        rows = []
        for name, row in timed.items():
            spread = " to ".join(map(figure, row["range_ms"])) if self.kind == "ms" else "–"
            ratios = self.times_ours(workload, name), self._reads(workload, name)
            memory = "–" if row["peak_bytes"] is None else f"{row['peak_bytes'] / 2**20:,.1f}"
            rows.append([name, figure(row[self.kind]), spread, *map(figure, ratios), memory])
        header = ["Contender", "ms", "Range", f"Ratio to {self.kernel}", "Reads", "MiB added"]
        return Table(f"{workload}: {shape.format(**next(iter(timed.values())))}", header, rows)

    def _best(self) -> Table:
        rows = []
        for name, timed in self.votes.items():
            tokens, best = next(iter(timed.values()))["tokens"], self.best_rival(name)
            ours = self.ms(name, self.kernel), self._reads(name, self.kernel)
            ratios = self.times_ours(name, "product per draw"), self.times_ours(name, best)
            rows.append([name, f"{tokens:,}", *map(figure, ours + ratios), best])
        header = ["Workload", "Tokens", "ms", "Reads", "× product per draw", "× best rival", "which is"]
        return Table("The vote", header, rows)

    def _students(self) -> Table:
        ours = (timed.get(self.kernel, {}) for timed in self.votes.values())
        rows = [
            [row["student"], figure(row["forward_ms"]), f"{figure(100 * row[self.kind] / row['forward_ms'])}%"]
            for row in ours
            if "student" in row
        ]
        return Table("Its share of a forward pass", ["Student", "Forward pass, ms", "The vote's share"], rows)

    def _crf(self) -> Table:
        rivals = list(dict.fromkeys(name for timed in self.crfs.values() for name in timed if name != self.kernel))
        rows = []
        for task, timed in self.crfs.items():
            ours = timed.get(self.kernel)
            rows.append([task, figure(ours), *(figure(ratio(timed.get(name), ours)) for name in rivals)])
        return Table("The CRF", ["32 sentences of like length", "ms", *(f"× {name}" for name in rivals)], rows)
