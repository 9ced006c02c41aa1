"""`make gpu-check`: tests, benchmarks and a sweep on a GPU, within 8 minutes, saved as one report."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import torch

from bench.report import Results

ROOT = Path(__file__).parents[1]
TOTAL_SECONDS = 465
TESTS = [
    "tests/kernels/test_chain.py",
    "tests/kernels/test_vote_triton.py",
    "tests/kernels/test_vote.py",
    "tests/kernels/test_vote_arguments.py",
]
PYTEST = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]


class Report:
    def __init__(self, path: Path, title: str) -> None:
        self.path, self.deadline = path, time.monotonic() + TOTAL_SECONDS
        path.write_text(f"# {title}\n")

    def add(self, text: str) -> None:
        """Written at once, so that a run which is cut short keeps what it found."""
        with self.path.open("a") as file:
            file.write(f"\n{text}\n")
        print(text, flush=True)

    def step(self, title: str, arguments: list[str], most_seconds: float, *, fenced: bool = True) -> str:
        """Each step is a process of its own: a kernel that hangs or faults cannot take the others with it."""
        start = time.monotonic()
        seconds = max(1, min(most_seconds, self.deadline - start))
        try:
            done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, timeout=seconds)
            outcome, output = ("FAILED", done.stdout + done.stderr) if done.returncode else ("passed", done.stdout)
        except subprocess.TimeoutExpired as expired:
            outcome, output = "out of time", expired.stdout or b""
        text = output.decode(errors="replace")[-20_000:].strip()
        self.add(
            f"## {title}: {outcome} ({time.monotonic() - start:.0f} s)\n\n" + (f"```\n{text}\n```" if fenced else text)
        )
        return outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run every step, small, on the CPU")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu-check")
    arguments = parser.parse_args()
    if arguments.rehearse:
        os.environ.update(TABS_BENCH_REHEARSAL="1", TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
        title = "Rehearsal on the CPU: no figure here measures anything"
    elif torch.cuda.is_available():
        title = f"GPU check on {torch.cuda.get_device_name()}"
    else:
        parser.exit(2, "torch sees no GPU. To try the steps on the CPU: make gpu-check FLAGS=--rehearse\n")
    folder = arguments.out.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    report, results = Report(folder / "report.md", title), folder / "results.json"
    results.unlink(missing_ok=True)

    few = ["-k", "one_launch"] if arguments.rehearse else []  # `make test` runs them all in the interpreter
    tests = report.step("Correctness, races and launch counts", [*PYTEST, *TESTS, *few], 240)
    benchmarks = report.step("Benchmarks", [*PYTEST, "bench", f"--benchmark-json={results}", "--benchmark-quiet"], 180)
    if results.exists() and results.stat().st_size:
        report.add(Results(results).markdown())
    sweep = report.step("Sweep of tiles", ["-m", "bench.sweep"], TOTAL_SECONDS, fenced=False)
    passed = tests == benchmarks == "passed" and sweep != "FAILED"  # the sweep takes whatever time is left
    report.add(f"**{'Passed' if passed else 'FAILED'}.**")
    print(f"wrote {report.path}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
