"""What an earlier release stored must open whole. Each folder here was written by one, with write.py."""

import copy
import json
import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch

import tabs
from tabs import migrations, state_file
from tabs.cli import main
from tabs.data.corpus import ReadOptions
from tabs.data.splits.division import read_splits
from tabs.models.bilstm import word_counts
from tabs.models.records import RECORD_FILES, load_history
from tabs.training.folder import checkpoints
from tests import samples
from tests.selection.toy import Loop
from tests.stored.write import COMMANDS, COMMON, stopping_past


@pytest.fixture(params=sorted(Path(__file__).parent.glob("v[0-9]*")), ids=lambda path: path.name, autouse=True)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return request.param.name


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bert", "crf", "autoregressive"])
def test_a_run_gives_its_scores_again(tabs_command, name):
    saved = json.loads(Path(name, "metrics.json").read_text())["dev"]
    scores = json.loads(tabs_command("evaluate", "--gold", "corpus.txt", "--model", name, "--json").out)
    assert scores["f1"] == saved["f1"] > 0.5
    assert "64 were judged by what training saw" in tabs_command("audit", name, "corpus.txt").err
    assert len(tabs_command("rank", name, "corpus.txt").out.splitlines()) == 64
    assert "already finished" in tabs_command(*COMMANDS[name].split(), "--out", name, "--resume").out


def test_a_model_knows_what_it_was_trained_on():
    splits = read_splits(samples.sentences(9, 5), "corpus.txt", None, ReadOptions(), 0, history=load_history("crf"))
    assert splits.seen == {"dev": 1}


@pytest.mark.slow
def test_a_run_stays_whole_when_its_records_are_moved_out_of_its_model(tabs_command):
    before = load_history("crf")
    for path in [path for name in RECORD_FILES for path in Path("crf/model").glob(name)]:
        path.rename(Path("crf", path.name))
    assert load_history("crf") == before
    assert "64 were judged by what training saw" in tabs_command("audit", "crf", "corpus.txt").err
    assert "already finished" in tabs_command(*COMMANDS["crf"].split(), "--out", "crf", "--resume").out
    assert tabs_command(*COMMANDS["crf"].split(), "--out", "crf", "--overwrite").status == 0


@pytest.mark.slow
def test_a_checkpoint_resumes(tabs_command):
    done = tabs_command(*COMMANDS["unfinished"].split(), "--out", "unfinished", "--resume")
    assert "resuming after step 12" in done.err
    assert [epoch["steps"] for epoch in json.loads(Path("unfinished/metrics.json").read_text())["epochs"]] == [8] * 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["unfinished", "unfinished-auto", "unfinished-best", "unfinished-gated"])
def test_an_unfinished_run_keeps_its_weights_its_optimizer_its_place_and_its_history(tabs_command, stored, name):
    if not Path(name).exists():
        pytest.skip("this version has no such run")
    saved, found = state_file.load(max(Path(name, "checkpoints").iterdir())), {}

    def watched(training, state, restore=checkpoints.restore):
        restore(training, state)
        found.update(copy.deepcopy(checkpoints.capture(training)), done=training.selection.progress.done)
        counts = word_counts([sentence.tokens for sentence in training.sentences], training.tagger.student.settings)
        words = [word for word, _ in counts.most_common()]
        if stored == "v4":
            words.sort(key=lambda word: (counts[word] == 1, word))
        found["ids"] = [0, 1, 2, *(3 + sorted(words).index(word) for word in words)]

    with mock.patch.object(checkpoints, "restore", watched):
        done = tabs_command(*COMMANDS[name].split(), "--out", name, "--resume")
    assert done.status == 0
    assert ("today's rules" in done.err) == (stored < "v5")
    for tensors in [found["weights"], *found["moments"].values()] if stored < "v5" else []:
        tensors |= {key: rows[found["ids"]] for key, rows in tensors.items() if rows.shape[:1] == (len(found["ids"]),)}
    torch.testing.assert_close([found["weights"], found["moments"]], [saved["weights"], saved["moments"]])
    assert found["selector"]["counts"] == saved["selector"]["counts"]
    assert 0.45 < found["done"] < 0.7  # where write.py stopped it
    metrics = json.loads(Path(name, "metrics.json").read_text())
    assert metrics["epochs"][: len(saved["epochs"])] == saved["epochs"]
    assert not saved["epochs"] or metrics["dev"]["loss"] < saved["epochs"][-1]["dev_loss"]


def assert_tables_are_kept(found, saved):
    """Before version 3, a sentence had its last verdict in place of a flag."""
    tables = dict(saved["policy"])
    if "verdicts" in tables:
        assert torch.equal(found["policy"]["settled"], tables.pop("verdicts") == 0)
    assert all(torch.equal(found["policy"][name], old) for name, old in tables.items())
    assert torch.equal(found["chosen"], saved["chosen"])


@pytest.mark.slow
def test_a_selector_goes_on_from_inside_the_gate(stored):
    if not Path("selector-gated.pt").exists():
        pytest.skip("this version has no gate")
    loop, state = Loop(), torch.load("selector-gated.pt", weights_only=True)
    loop.selector.load_state_dict(state)
    assert_tables_are_kept(loop.selector.state_dict(), state)
    assert len(loop.run().seen[0]) == 101 - 3 * 8
    assert [loop.selector.history[0].sentences, len(loop.selector.history)] == [101, 6]


@pytest.mark.slow
def test_a_transformers_checkpoint_resumes(tabs_command):
    samples.save_transformer("base")
    done = tabs_command(*COMMANDS["unfinished-bert"].split(), "--out", "unfinished-bert", "--resume")
    assert "resuming after step" in done.err
    metrics = json.loads(Path("unfinished-bert/metrics.json").read_text())
    assert len(metrics["epochs"]) == 8
    assert metrics["dev"]["f1"] > 0.95


@pytest.mark.slow
def test_a_checkpoint_keeps_its_best_epoch(tabs_command, stored):
    if stored == "v1":
        pytest.skip("version 1 keeps none")
    assert state_file.load(max(Path("unfinished-best/checkpoints").iterdir()))["best"]["weights"]
    assert tabs_command(*COMMANDS["unfinished-best"].split(), "--out", "unfinished-best", "--resume").status == 0
    metrics = json.loads(Path("unfinished-best/metrics.json").read_text())
    assert metrics["dev"]["f1"] == max(epoch["dev_f1"] for epoch in metrics["epochs"])


@pytest.mark.slow
def test_an_unfinished_study_keeps_the_defaults_of_its_day(tabs_command):
    runs = sorted(path for path in Path("study/runs").iterdir() if "-x-" not in path.name)
    wanted = json.loads(runs[1].read_text())
    for lost in runs[1:], runs[:1]:  # the second time, only runs of this release are left to go by
        for path in [*lost, *Path("study/runs").glob("*-x-*")]:  # those at shares of auto's time go with it
            path.unlink()
        assert tabs_command(*COMMANDS["study"].split(), "--out", "study").status == 0
        if runs[-1] in lost:
            runs[-1].unlink()  # its budget is the time of a run that will be made again
    found = json.loads(runs[1].read_text())
    assert migrations.settings(wanted["settings"]).items() <= found["settings"].items()
    assert {json.loads(path.read_text())["settings"]["schedule"] for path in runs} == {wanted["settings"]["schedule"]}


@pytest.mark.slow
def test_a_run_keeps_the_defaults_of_its_day_through_a_second_stop():
    command = [*COMMANDS["unfinished-auto"].split(), "--out", "unfinished-auto", "--resume"]
    before = state_file.load(max(Path("unfinished-auto/checkpoints").iterdir()))["settings"]
    with stopping_past(0.7):
        assert main(command) == 143
    assert main([*command, "--keep-best"]) == 2
    assert main(command) == 0
    assert (
        migrations.settings(before).items()
        <= json.loads(Path("unfinished-auto/metrics.json").read_text())["settings"].items()
    )


@pytest.mark.slow
def test_a_study_is_not_run_again(tabs_command):
    before = {path: path.read_bytes() for path in Path("study/runs").iterdir()}
    assert tabs_command(*COMMANDS["study"].split(), "--out", "study").status == 0
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.slow
@pytest.mark.parametrize("select", ["auto", "paper", "infobatch"])
def test_a_selectors_state_loads(select):
    loop, state = Loop(select), torch.load(f"selector-{select}.pt", weights_only=True)
    loop.selector.load_state_dict(state)
    assert [record.steps for record in loop.selector.history] == [13, 7]
    assert_tables_are_kept(loop.selector.state_dict(), state)
    assert len(loop.run().selector.history) == 6
    with pytest.raises(ValueError, match="format version 99 is newer"):
        loop.selector.load_state_dict(state | {"format_version": 99})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        ("crf/model/bilstm.json", "predict crf corpus.txt"),
        ("crf/model/head.safetensors", "predict crf corpus.txt"),
        ("crf/model/teacher.safetensors", "rank crf corpus.txt"),
        ("crf/**/margins.safetensors", "audit crf corpus.txt"),
        ("crf/model/contents.json", "predict crf corpus.txt"),
        ("crf/**/history.safetensors", f"train {COMMON} --model crf --out more"),
        ("crf/metrics.json", f"{COMMANDS['crf']} --out crf --resume"),
        ("unfinished/checkpoints/*", f"{COMMANDS['unfinished']} --out unfinished --resume"),
        ("study/runs/auto-time*", f"{COMMANDS['study']} --out study"),
    ],
    ids=lambda value: value.split()[0],
)
def test_a_newer_version_is_refused(tabs_command, pattern, command, stored):
    if "contents" in pattern and stored < "v3":
        pytest.skip("these models list no contents")
    if "history" in pattern and stored < "v4":
        pytest.skip("these models keep no history")
    (path,) = Path().glob(pattern)
    if path.suffix == ".json":
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    else:
        state_file.save(path, state_file.load(path) | {"format_version": 99})
    done = tabs_command(*command.split())
    assert done.status == 2
    assert f"{path}: format version 99 is newer" in done.err


@pytest.mark.parametrize("bait", ["pickle", "code"])
def test_opening_a_model_runs_no_code_from_it(bait):
    class Touches:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    folder = Path("bert/model")
    if bait == "pickle":
        (folder / "model.safetensors").unlink()
        torch.save({"weight": Touches()}, folder / "pytorch_model.bin")
    else:
        (folder / "mine.py").write_text("open('ran', 'w').close()\n")
        own_code = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own_code))
    with pytest.raises(ValueError, match="cannot load the model"):
        tabs.load("bert")
    assert not Path("ran").exists()
