import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NOT_NEEDED = [
    "transformers",
    "datasets",
    "seqeval",
    "hypothesis",
    "matplotlib",
    "scipy",
    "safetensors",
    "bayesian_torch",
]


def test_rehearsal_runs_every_step_without_the_other_dependencies(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({NOT_NEEDED}))\n")
    environment = {name: value for name, value in os.environ.items() if "XDIST" not in name} | {
        "PYTHONPATH": os.pathsep.join(map(str, [tmp_path, ROOT, ROOT / "kernels"])),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "pytest_benchmark.plugin",
    }
    command = [sys.executable, "-m", "bench.gpu_check", "--rehearse", "--out", tmp_path]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    report = (tmp_path / "report.md").read_text()
    assert report.count(": passed (") == 3
    assert all(
        part in report for part in ("Rehearsal on the CPU", "BERT-base, random weights", "(shipped): ", "not timed")
    )
