import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from bench import gpu_check, gpu_training, made_up
from bench.subprocesses import GRACE, Report, Step
from tabs.benchmarks import trainer_script
from tabs.benchmarks.results import Results
from tabs.encoder import break_even
from tabs.selection import scorer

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
    parts = [part for part in gpu_check.PARTS if part != "families"]  # its code is that of speed_up
    flags = ["--rehearse", "--only", *parts, "--patience", "5", "--features", tmp_path / "tenth", "--out", tmp_path]
    done = subprocess.run(
        [sys.executable, "-m", "tests.forked_steps", *flags], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    report = (tmp_path / "report.md").read_text()
    assert report.count(": passed (") == 12
    wanted = [
        "Rehearsal on the CPU",
        "| auto | ",
        "| BERT-base, 32 sentences, bf16 | SelectiveTrainer | 2 |",
        "| stacked, compiled, bf16, graph |",
        "| tabs triton |",
        "share of a forward pass",
        "× tabs torch",
        "Training with TABS_COMPILE=1",
    ]
    assert [part for part in wanted if part not in report] == []
    saved = json.loads((tmp_path / "timings.json").read_text())
    for cut_short in range(1, len(saved["benchmarks"])):
        assert Results.of({"benchmarks": saved["benchmarks"][:cut_short]}).tables()[0].rows[0][0] == "tabs cpu"


def test_the_usual_parts_end_within_ten_minutes_even_if_every_step_hangs():
    limits = [gpu_check.FIRST_LAUNCH] * 2 + list(gpu_check.USUAL_PARTS.values())
    assert sum(limit + GRACE for limit in limits) <= 570  # the rest is for loading torch


def test_the_timed_epochs_lie_on_both_sides_of_where_an_h100_samples():
    sampled, work = [], break_even.least_work_on_card((9, 0), 132, in_half=True, has_tf32=False)
    for race in gpu_training.RACES["epochs"]:
        size = race.options["per_device_train_batch_size"]
        lengths = torch.tensor([len(row["labels"]) for row in made_up.random_rows(5 * size, race.made_up_rows[1])])
        batches = lengths.view(5, size).sum(dim=1).tolist()
        sampled.append({tokens * 12 * 768**2 >= work for tokens in batches})
    assert sampled == [{False}, {True}]


@pytest.mark.slow
def test_the_timed_epoch_of_selective_trainer_has_a_vote_in_each_step(monkeypatch):
    votes, vote = [], scorer.vote
    monkeypatch.setattr(scorer, "vote", lambda *given, **named: votes.append(1) or vote(*given, **named))
    model, rows = made_up.random_model("BERT-base", 9, vocab_size=1000, **made_up.TOY), made_up.random_rows(320, None)
    options = gpu_training.RACES["epochs"][0].options | {"bf16": False}
    assert trainer_script.run("selective", model, made_up.word_tokenizer(), rows, **options)["steps"] == 10
    assert len(votes) >= 10


@pytest.mark.slow
def test_a_step_that_is_out_of_time_may_print_what_it_has_measured(tmp_path):
    slow = "import time\ntry: time.sleep(30)\nfinally: print('| so far |')"
    report = Report(tmp_path / "report.md", "title")
    assert report.run(Step("Slow", ["-c", slow], 1)) == "out of time"
    assert "\n| so far |" in report.path.read_text()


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
    assert Results(rows).summaries()[0].rows == [["w", "9", "4.00", "4.00", "–", "1.50", "stacked, bf16, graph"]]
    on_device = Results(rows, "device_ms").tables()[1]
    assert on_device.rows == [["w", "9", "1.00", "2.00", "–", "5.00", "stacked, bf16, graph"]]
