import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from bench.gpu_check import PARTS
from bench.markdown import every_table
from bench.subprocesses import Report, Step

ROOT = Path(__file__).parents[1]
NOT_NEEDED = ["datasets", "seqeval", "hypothesis", "matplotlib", "scipy", "sklearn", "openpyxl", "bayesian_torch"]
NOT_NEEDED += ["tabulate", "rapidfuzz", "xopen", "chardet", "sentencex", "pytimeparse2"]


@pytest.mark.slow
def test_rehearsal_runs_every_step_without_the_other_dependencies(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({NOT_NEEDED}))\n")
    environment = {name: value for name, value in os.environ.items() if "XDIST" not in name} | {
        "PYTHONPATH": os.pathsep.join(map(str, [tmp_path, ROOT, ROOT / "kernels"])),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "pytest_benchmark.plugin",
        "HF_HUB_OFFLINE": "1",
    }
    torch.save((torch.randn(10, 32), torch.tensor([3, 7]), torch.randn(9, 32), torch.zeros(9)), tmp_path / "tenth")
    flags = ["--rehearse", "--only", *PARTS, "--patience", "5", "--features", tmp_path / "tenth", "--out", tmp_path]
    done = subprocess.run(
        [sys.executable, "-m", "tests.forked_steps", *flags], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    report = (tmp_path / "report.md").read_text()
    assert report.count(": passed (") == 10
    wanted = [
        "Rehearsal on the CPU",
        "| none | not timed",
        "| auto | ",
        "and 0 others",
        "| BERT-base |",
        "share of a forward pass",
        "| TABS_COMPILE | not timed | 0.00% |",
    ]
    assert [part for part in wanted if part not in report] == []
    rows = [json.loads(line) for line in (tmp_path / "timings.jsonl").read_text().splitlines()]
    assert "stacked, compiled, bf16, graph" in {row.get("contender") for row in rows}
    for cut_short in range(1, len(rows)):
        assert "| tabs cpu |" in every_table(rows[:cut_short])


@pytest.mark.slow
def test_a_step_that_hangs_is_stopped_with_its_children_and_keeps_its_figures(tmp_path):
    held = tmp_path / "held"
    child = f"import fcntl, time; fcntl.flock(file := open({str(held)!r}, 'w'), fcntl.LOCK_EX); time.sleep(30)"
    hanging = f"import subprocess, sys; print('| a figure |'); subprocess.run([sys.executable, '-c', {child!r}])"
    report = Report(tmp_path / "report.md", "first")
    assert report.run(Step("Hangs", ["-c", hanging], 2)) == "out of time"
    assert Report(report.path, "second").run(Step("Faults", ["-c", "1 / 0"], 60)) == "FAILED"
    with held.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises while the child lives
    assert all(part in report.path.read_text() for part in ("| a figure |", "Hangs: out of time", "ZeroDivisionError"))


def test_the_devices_times_get_tables_of_their_own():
    times = {"tabs triton": (4, 1), "stacked": (8, 6), "stacked, bf16, graph": (6, 5), "read": (1, 0.5)}
    common = {"workload": "w", "tokens": 9, "hidden": 8, "classes": 2, "draws": 1, "dtype": "float32"}
    common |= {"peak_bytes": None, "host_ms": 1}
    rows = [{"contender": name, "ms": ms, "device_ms": device, **common} for name, (ms, device) in times.items()]
    text = every_table(rows)
    assert "| 4.00 | 4.00 | – | 1.50 | stacked, bf16, graph |" in text
    assert "| 1.00 | 2.00 | – | 5.00 | stacked, bf16, graph |" in text


@pytest.mark.slow
def test_the_comparison_of_selections_sees_a_planted_fault(monkeypatch):
    launcher = pytest.importorskip("tabs_kernels.vote.triton_launch")
    if torch.cuda.is_available():
        pytest.skip("the fault is planted in a launch under the interpreter")
    from bench import same_selection
    from tabs_kernels.vote.cases import Case
    from tests.kernels.backends import public_call

    problem = Case("", (5, 4), hidden=16, classes=2, screen=False).problem()
    call = launcher.Launch.__call__
    with same_selection.compared() as tally:
        public_call(problem)
        assert tally.passed
        monkeypatch.setattr(
            launcher.Launch, "__call__", lambda *given: (v := call(*given))._replace(selected=~v.selected)
        )
        public_call(problem)
    assert (tally.sentences, tally.wrong, tally.passed) == (4, 2, False)
