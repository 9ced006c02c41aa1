"""Two real processes on gloo, and the examples."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests import samples
from tests.encoder.twins import IS_VERSION_4

pytestmark = pytest.mark.slow

pytest.importorskip("accelerate")
ROOT = Path(__file__).parents[2]
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
]


def python(*arguments):
    path = os.pathsep.join([str(ROOT), str(Path(__file__).with_name("exit_check"))])
    environment = os.environ | {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": "", "ACCELERATE_USE_CPU": "true"}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr[-4000:]
    assert not re.search("tabs: (some rows|the loader|the model|batches of)", done.stderr)
    return done


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    python(*TORCHRUN, Path(__file__).with_name("two_processes.py"), folder)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]


def test_ranks_agree_on_the_subset_the_teacher_and_the_weights(ranks):
    for name, first in ranks[0].items():
        assert {**first, "seen": None} == {**ranks[1][name], "seen": None}, name
    assert len(ranks[0]["paper"]["teacher"]) == 3


@pytest.mark.parametrize(
    "name",
    ["auto", "paper", "batches", "accelerate", "one sentence", "accelerate, one sentence"],
)
def test_ranks_share_each_epoch_between_them(ranks, name):
    first, second = ranks[0][name], ranks[1][name]
    assert [len({*a, *b}) for a, b in zip(first["seen"], second["seen"], strict=True)] == first["sizes"]
    assert len(first["seen"][0]) <= 56
    assert min(first["sizes"]) < 101
    if name in ("auto", "batches", "accelerate"):
        assert set(range(0, 101, 10)) <= {*first["seen"][-1], *second["seen"][-1]}


def test_a_subset_too_small_for_a_batch_ends_the_run(ranks):
    sizes = ranks[0]["accelerate, drop_last"]["sizes"]
    assert len(sizes) < 40 and min(sizes) >= 2 * 45


@pytest.fixture(scope="module")
def sharded_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    python(*TORCHRUN, Path(__file__).with_name("sharded.py"), folder)
    return json.loads((folder / "0.json").read_text())


@pytest.mark.parametrize(("wrapper", "path"), [("DDP", "fused"), ("FSDP2", "padded" if IS_VERSION_4 else "packed")])
def test_a_sped_up_model_learns_as_the_plain_one(sharded_runs, wrapper, path):
    plain, quick = sharded_runs["speed_up"][wrapper]
    assert quick["path"] == path
    assert quick["values"] == pytest.approx(plain["values"], abs=1e-5)


def test_the_mean_gradient_is_the_exact_one_across_processes(sharded_runs):
    assert len(sharded_runs["sampled"]) == 7
    for case, found in sharded_runs["sampled"].items():
        assert found["errors"] < 2 and found["selecting_calls"] == 32, case


def test_a_sharded_model_selects_and_learns_as_a_replicated_one(sharded_runs):
    results = sharded_runs["selector"]
    assert len(results) == 5
    for name, (replicated, sharded) in results.items():
        assert sharded["seen"] == replicated["seen"], name
        assert len(sharded["seen"][-1]) < len(sharded["seen"][0]), name
        assert sharded["weights"] == pytest.approx(replicated["weights"], abs=1e-4), name


@pytest.fixture
def flags(tmp_path):
    corpus = samples.write_conll(tmp_path / "corpus", samples.sentences(160))
    model = samples.save_transformer(tmp_path / "model")
    return [
        "--train",
        corpus,
        "--dev",
        corpus,
        "--model",
        model,
        "--out",
        tmp_path / "run",
        "--epochs",
        6,
        "--batch-size",
        8,
        "--lr",
        0.02,
    ]


def test_tabs_train_under_torchrun(flags, tmp_path):
    done = python(*TORCHRUN, "-m", "tabs", "train", *flags)
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert done.stdout.count("training F1") == 1
    first = metrics["epochs"][0]
    assert first["sentences"] / 16 <= first["steps"] <= 11
    assert metrics["dev"]["f1"] > 0.9


def test_two_runs_from_python_under_torchrun(flags, tmp_path):
    python(*TORCHRUN, Path(__file__).with_name("from_python.py"), flags[1], flags[5], tmp_path / "run")
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["epochs"][0]["steps"] == 3


def test_a_checkpoint_of_two_processes_resumes_exactly(flags, tmp_path):
    python(*TORCHRUN, Path(__file__).with_name("stopped_and_resumed.py"), tmp_path, *flags)
    for name in ("model/model.safetensors", "margins.safetensors"):
        whole, resumed = (load_file(tmp_path / run / name) for run in ("whole", "resumed"))
        assert all(torch.equal(whole[key], resumed[key]) for key in whole)


@pytest.mark.parametrize(
    ("example", "launcher"),
    [
        ("plain_pytorch", []),
        ("distributed", TORCHRUN),
        ("with_accelerate", TORCHRUN),
        ("with_trainer", TORCHRUN),
        ("with_lightning", []),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_examples(example, launcher, flags):
    if example == "with_lightning":
        pytest.importorskip("lightning")
    lines = python(*launcher, ROOT / "examples" / f"{example}.py", *flags).stdout.splitlines()
    (report,) = (json.loads(line[line.index('{"f1"') :]) for line in lines if '{"f1"' in line)
    assert report["f1"] > 0.9
    assert report["sentences"][0] == 160 > report["sentences"][-1]


def test_the_example_of_the_one_line(flags, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", *map(str, flags)])
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    runpy.run_path(str(ROOT / "examples" / "one_line.py"))
    printed = capsys.readouterr()
    assert json.loads(printed.out.splitlines()[-1])["f1"] > 0.9
    assert "(fused path)" in printed.err


def test_the_example_that_counts_steps_resumes_to_the_same_weights(flags, tmp_path, monkeypatch):
    def weights(out, *more):
        monkeypatch.setattr(
            sys, "argv", ["", *map(str, [*flags, "--max-train-steps", 70, "--out", tmp_path / out, *more])]
        )
        history = runpy.run_path(str(ROOT / "examples" / "with_accelerate_resumed.py"))["selector"].history
        assert history[0].sentences > history[-1].sentences
        return (tmp_path / out / "model" / "model.safetensors").read_bytes()

    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    whole = weights("whole", "--checkpointing-steps", 5)
    for step in (20, 25):  # an epoch's end, and the middle of the next
        assert weights("resumed", "--resume", tmp_path / "whole" / f"step_{step}") == whole


def test_accelerates_resume_is_exact_in_two_processes(ranks):
    for rank in ranks:
        assert rank["accelerate, resumed"] == rank["accelerate, unbroken"]
        assert rank["accelerate, skipped"] == rank["accelerate"]
