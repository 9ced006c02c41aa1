"""`make bench`: the code of `tabs bench`, on every row of the published table. Usage: python -m bench.timings DIR"""

import sys
from pathlib import Path

from bench import workloads
from bench.markdown import sections
from bench.workloads import CORPUS, DEVICE, TRAINED_MODEL
from tabs.benchmarks import folder, runner
from tabs.benchmarks.plan import Plan
from tabs.benchmarks.results import Results


def main(out: Path) -> str:
    """Returns what failed."""
    folder.check_free(out)
    out.mkdir(parents=True, exist_ok=True)
    rows = (*(workloads.real() if CORPUS else ()), *workloads.made_up())
    lengths = workloads.real_features(TRAINED_MODEL).lengths if CORPUS else None
    compiled = tuple(row for row in rows if row.name in ("BERT-base", "one batch", "worst case, small"))
    plan = Plan(DEVICE, rows, compiled=compiled, crf_tags=(9, 45), crf_lengths=lengths, seconds=0.3)
    saved = runner.run(plan, [*runner.SUITES, Path(__file__).with_name("selector_suite.py")])
    folder.save(out, saved)
    print(sections(Results.of(saved).summaries()), "", *(f"skipped: {line}" for line in saved["skipped"]), sep="\n")
    return "\n".join(saved["failed"])


if __name__ == "__main__":
    sys.exit((main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__) or None)
