"""Nobody's files are lost, and a run always has a way on."""

import errno
import json
import shutil
import sys
from pathlib import Path

import pytest

import tabs
from tabs import storage
from tabs.errors import InputError, Interrupted
from tabs.models.records import RECORD_FILES
from tabs.training.folder import ownership, tensorboard_log
from tabs.training.folder.checkpoints import Checkpoints
from tests import samples
from tests.stored.write import stopping_past

pytestmark = pytest.mark.slow
STORED = Path(__file__).parents[1] / "stored"


def full_disk(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "name", "content"),
    [
        ("train --overwrite", "report.html", "<title>Training run</title>"),
        ("train --overwrite", "metrics.json", '{"loss": 1}'),
        ("train --resume", "metrics.json", '{"format_version": 1}'),
        ("train --resume", "metrics.json", "[" * 100_000),
        ("train --overwrite", "model/weights.bin", "mine"),
        ("train --overwrite", "model", "mine"),
        ("train --overwrite", "history.safetensors", "mine"),
        ("train", "margins.safetensors", "mine"),
        ("train", "checkpoints", "mine"),
        ("compare", "report.html", "<html>mine"),
        ("compare", "results.csv", "policy,mine\n"),
        ("compare", "runs", "mine"),
        ("compare", "runs/none-all-epochs-seed0.json", '{"format_version": 1}'),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_tabs_did_not_write_stays(tabs_command, data, bilstm, tmp_path, command, name, content):
    path = tmp_path / "out" / name
    path.parent.mkdir(parents=True)
    path.write_text(content)
    done = tabs_command(*command.split(), *data, *bilstm, "--epochs", 1, "--out", tmp_path / "out")
    assert (done.status, path.read_text()) == (2, content)
    assert name.split("/")[0] in done.err
    assert "epoch 1" not in done.err


@pytest.mark.parametrize("release", [None, "v1"])
def test_overwriting_keeps_what_was_added_to_the_model(small_run, tmp_path, release):
    out = shutil.copytree(STORED / release / "bert", tmp_path / "run") if release else tmp_path / "run"
    if not release:
        small_run(out=out, head="crf")
    (out / "model/notes").mkdir()
    (out / "model/notes/a.txt").write_text("mine")
    card = (out / "model/README.md").read_text() + "My own words.\n"
    (out / "model/README.md").write_text(card)
    small_run(out=tmp_path / "fresh")
    for _ in range(2):
        small_run(out=out, overwrite=True)
        added = {
            name: data for name, data in files(out / "model").items() if name not in files(tmp_path / "fresh/model")
        }
        assert added == {"notes/a.txt": b"mine", "kept-README.md": card.encode()}
    assert tabs.load(out).predict("Ada")["tags"]


def test_added_files_survive_a_failure_while_the_model_is_replaced(small_run, tmp_path, monkeypatch):
    small_run(out=tmp_path)
    (tmp_path / "model/notes.txt").write_text("mine")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(ownership, "retire", full_disk)
        small_run(out=tmp_path, overwrite=True)
    small_run(out=tmp_path, resume=True)
    assert (tmp_path / "model/notes.txt").read_text() == "mine"
    assert not list(tmp_path.glob(".model*"))


def test_a_run_whose_records_were_deleted_is_finished_and_can_be_replaced(small_run, tmp_path):
    first = small_run(out=tmp_path)
    for name in RECORD_FILES:
        (tmp_path / name).unlink()
    assert small_run(out=tmp_path, resume=True, on_epoch=pytest.fail).metrics == first.metrics
    assert small_run(out=tmp_path, overwrite=True, seed=1).metrics["settings"]["seed"] == 1


def test_a_full_disk_under_the_records_leaves_the_earlier_run_whole(small_run, tmp_path, monkeypatch):
    small_run(out=tmp_path)
    before = files(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space"):
        patch.setattr("tabs.training.folder.run_folder.save_record", full_disk)
        small_run(out=tmp_path, overwrite=True, seed=1)
    assert {name: data for name, data in files(tmp_path).items() if not name.startswith("checkpoints")} == before


@pytest.mark.parametrize("is_dangling", [False, True])
def test_a_model_that_is_a_link(small_run, tmp_path, is_dangling):
    out, disk = tmp_path / "run", tmp_path / "disk/model"
    for folder in (out, disk.parent if is_dangling else disk):
        folder.mkdir(parents=True)
    (out / "model").symlink_to(disk)
    small_run(out=out)
    first = files(disk)
    assert (out / "model").is_symlink()
    assert "model.safetensors" in first
    run = small_run(out=out, overwrite=True, seed=1)
    assert files(disk) == first
    assert tabs.load(out).predict("Ada met Bo") == run.predict("Ada met Bo")


def test_a_full_disk_under_the_logs_does_not_end_training(data, bilstm, tmp_path, monkeypatch):
    from tabs.cli import main

    if not Path("/dev/full").exists():
        pytest.skip("this system has no /dev/full")
    pytest.importorskip("tensorboard")
    monkeypatch.setattr(tensorboard_log.writer_class(), "add_scalar", full_disk)
    with Path("/dev/full").open("w") as out, Path("/dev/full").open("w") as err, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", out)
        patch.setattr(sys, "stderr", err)
        assert main(["train", *data, *map(str, bilstm), "--epochs=2", "--log=tensorboard", f"--out={tmp_path}"]) == 0
    assert len(json.loads((tmp_path / "metrics.json").read_text())["epochs"]) == 2


@pytest.mark.parametrize("has_checkpoints", [True, False])
def test_a_run_that_failed_before_its_metrics_resumes(small_run, tmp_path, monkeypatch, has_checkpoints):
    write_json = storage.write_json
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(
            storage, "write_json", lambda at, *rest: (full_disk if at.stem == "metrics" else write_json)(at, *rest)
        )
        if not has_checkpoints:
            patch.setattr(Checkpoints, "save", full_disk)
        small_run(out=tmp_path)
    assert small_run(out=tmp_path, resume=True).metrics["dev"] == small_run().metrics["dev"]
    assert (tmp_path / "kept-model/model.safetensors").exists() != has_checkpoints


@pytest.mark.parametrize("lose", [shutil.rmtree, lambda model: (model / "model.safetensors").unlink()])
def test_a_run_whose_model_is_gone_is_not_finished(tabs_command, data, bilstm, tmp_path, lose):
    command = ["train", *data, *bilstm, "--epochs", 1, "--out", tmp_path / "run", "--resume"]
    tabs_command(*command)
    lose(tmp_path / "run/model")
    assert "other data or settings" in tabs_command(*command, "--seed", 1).err
    done = tabs_command(*command)
    assert "already finished" not in done.out
    assert "starts again" in done.err
    assert tabs.load(tmp_path / "run").predict("Ada")["tags"]


def test_a_run_begun_uncut_resumes_uncut(small_run, tmp_path):
    pairs = samples.sentences(640)
    documents = [tuple([x for pair in pairs[at : at + 32] for x in pair[side]] for side in (0, 1)) for at in range(20)]
    with stopping_past(0.5), pytest.raises(Interrupted):
        small_run(documents, out=tmp_path, cut=False)
    with pytest.raises(InputError, match="cut was False"):
        small_run(documents, out=tmp_path, resume=True, cut=True)
    assert small_run(documents, out=tmp_path, resume=True).metrics["training_sentences"] == 20
    assert small_run(documents).metrics["training_sentences"] > 20
