import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tabs.benchmarks import rivals, workloads
from tabs.benchmarks.report import page
from tabs.benchmarks.results import Results
from tabs.cli import bench
from tests import samples

SMALL = ["--hidden", 24, "--classes", 3, "--draws", 4, "--seconds", 0, "--device", "cpu"]


@pytest.fixture(autouse=True)
def few_rivals(monkeypatch):
    for name in ("bayesian_torch", "bayesian_torch.layers", "torch_struct"):
        monkeypatch.setitem(sys.modules, name, None)


def saved_in(folder):
    return json.loads((folder / "benchmark.json").read_text())


@pytest.mark.slow
def test_it_times_the_users_shape_and_saves_what_pytest_benchmark_compares(tabs_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_ADDOPTS", "--benchmark-disable --no-such-flag")
    (tmp_path / "conftest.py").write_text("raise SystemExit")
    done = tabs_command("bench", *SMALL, "--tokens", 500, "--dtype", "bf16")
    assert done.status == 0, done.err
    assert "made-up features: 500 tokens, hidden 24, 3 classes, 4 draws, bfloat16" in done.out
    wanted = ["one batch", "product per draw", "Reads", "share of a forward pass", "× pytorch-crf", "Range"]
    wanted += ["screened: skips the draws", "was checked against ours"]
    assert [part for part in wanted if part not in done.out] == []
    assert "skipped: bayesian-torch is not installed" in done.err
    out = tmp_path / "runs" / "bench"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["conftest.py", "runs"]
    assert (list(saved_in(out)["commit_info"]), "node" in saved_in(out)["machine_info"]) == (["id"], False)
    assert (out / "report.html").read_text(encoding="utf-8").count("<img") == 3
    command = [sys.executable, "-m", "pytest_benchmark", "compare", out / "benchmark.json"]
    compared = subprocess.run(command, cwd=out, capture_output=True, text=True, check=True)
    assert "made-up features: stacked" in compared.stdout


@pytest.mark.slow
def test_it_times_a_model_on_a_file_and_replaces_its_own_results(tabs_command, data, tmp_path):
    model = samples.save_transformer(tmp_path / "<b>\x1b[2J", labels=["a", "b", "c"])
    flags = ["bench", "--model", model, "--file", data[1], "--seconds", 0, "--out", tmp_path / "out"]
    for tokens in (1, 90):
        done = tabs_command(*flags, "--tokens", tokens)
        assert done.status == 0, done.err
    results = Results.of(saved_in(tmp_path / "out"))
    ours = results.votes["the model's features"][results.kernel]
    assert (ours["tokens"], ours["classes"], ours["student"]) == (90, 3, str(model))
    assert "<b>\\x1b[2J" in done.out
    assert "<b>" not in page(saved_in(tmp_path / "out"))


@pytest.mark.slow
def test_a_rival_that_computes_something_else_gets_no_time(tabs_command, tmp_path, monkeypatch):
    def without_noise(x):
        return rivals.stacked(workloads.Inputs(**vars(x) | {"rho": x.rho - 30, "bias_rho": x.bias_rho - 30}))

    def with_other_weights(x):
        return rivals.stacked(workloads.Inputs(**vars(x) | {"mu": -x.mu}))

    monkeypatch.setattr(rivals, "RIVALS", {"stacked": without_noise, "product per draw": with_other_weights})
    done = tabs_command("bench", *SMALL, "--draws", 32, "--tokens", 400, "--rho", 0, "--out", tmp_path)
    assert done.status == 1
    assert "stacked]: Failed: its mean frequency is 1.000" in done.err
    assert "product per draw]: Failed: its labels are not the teacher's" in done.err
    assert "stacked" not in Results.of(saved_in(tmp_path)).votes["made-up features"]


@pytest.mark.slow
def test_plain_pytest_runs_the_suites_and_saves_and_compares_with_its_own_flags(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # pytest-benchmark times nothing in a worker
    command = [sys.executable, "-m", "pytest", "bench", "-p", "no:cacheprovider", f"--benchmark-storage={tmp_path}"]
    command += ["-k", "(decoding or worst and small) and tabs and cpu", "--benchmark-max-time=0"]
    for flag in ("--benchmark-autosave", "--benchmark-compare"):
        done = subprocess.run([*command, flag], cwd=Path(__file__).parents[2], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    wanted = ["test_vote[worst case, small: tabs cpu] (NOW)", "test_crf[decoding, 9 tags: tabs cpu] (0001", "| Reads |"]
    assert [part for part in wanted if part not in done.stdout] == []


@pytest.mark.parametrize("name", ["benchmark.json", "report.html"])
def test_a_file_of_the_users_is_left_alone(tabs_command, tmp_path, name):
    (tmp_path / name).write_text("mine")
    done = tabs_command("bench", *SMALL, "--out", tmp_path)
    assert (done.status, (tmp_path / name).read_text()) == (2, "mine")
    assert f"{name} was not written by tabs bench" in done.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--classes", 1], "--classes must be from 2 to 512, got 1"),
        (["--draws", 257], "--draws must be from 1 to 256"),
        (["--rho", "nan"], "--rho must be from"),
        (["--tokens", 10**30], "tokens × hidden is"),
        (["--hidden", 10**6, "--tokens", 1], "draws × classes × hidden"),
        (["--model", "m"], "--model and --file go together"),
        (["--model", "m", "--file", "f", "--hidden", 8], "takes no --hidden"),
        (["--device", "abacus"], "cannot use the device 'abacus'"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(tabs_command, tmp_path, flags, message):
    done = tabs_command("bench", *flags, "--out", tmp_path / "out")
    assert (done.status, list(tmp_path.iterdir())) == (2, [])
    assert message in done.err


def test_the_missing_extra_is_named(tabs_command, monkeypatch):
    monkeypatch.setattr(bench, "find_spec", lambda name: None)
    done = tabs_command("bench")
    assert done.status == 2
    assert "tabs-select[timing]" in done.err


@pytest.mark.parametrize(("hidden", "classes"), [(1, 2), (3, 40), (768, 2)])
def test_made_up_features_fit_any_shape(hidden, classes):
    x = workloads.inputs(workloads.Workload("", tokens=50, hidden=hidden, classes=classes), torch.device("cpu"))
    assert (x.features.shape, x.mu.shape, x.offsets[-1]) == ((50, hidden), (classes, hidden), 50)
    assert x.features.isfinite().all()


def test_ratios_reads_and_shares_follow_from_the_medians():
    times = {"tabs cpu": 2, "read": 0.5, "product per draw": 100, "stacked": 30, "tabs torch": 9, "sampled logits": 1}
    rows = [{"workload": "w", "tokens": 7, "contender": name, "ms": ms} for name, ms in times.items()]
    rows[0] |= {"student": "s", "forward_ms": 400}
    rows += [{"chain": "c", "contender": name, "ms": ms, "batches": 4} for name, ms in (("tabs cpu", 2), ("x", 50))]
    assert [table.rows for table in Results(rows).summaries()] == [
        [["w", "7", "2.00", "4.00", "50.0", "4.50", "tabs torch"]],
        [["s", "400", "0.500%"]],
        [["c", "0.500", "25.0"]],
    ]
