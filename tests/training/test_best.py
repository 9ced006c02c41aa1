import signal

import pytest
import torch

import tabs
from tabs.errors import Interrupted
from tabs.selection.teacher import load_teacher
from tabs.training import loop
from tabs.training.validation import ToScore


@pytest.fixture
def peaking(small_run, monkeypatch):
    """Runs whose dev score is best after the second epoch."""
    end_epoch, evaluate, done = loop.end_epoch, ToScore.evaluate, []

    def counted(training):
        done.append(len(training.epochs))
        return end_epoch(training)

    def scripted(self):
        found = evaluate(self)
        if done:
            found.scores["f1"] = [0.3, 0.9, 0.5, 0.9, 0.4, 0.2][done.pop()]
        return found

    monkeypatch.setattr(loop, "end_epoch", counted)
    monkeypatch.setattr(ToScore, "evaluate", scripted)
    return lambda **keywords: small_run(**{"epochs": 6, "select": "paper", "schedule": "constant"} | keywords)


@pytest.mark.slow
def test_keep_best_writes_the_model_and_teacher_of_the_best_epoch(peaking, tmp_path):
    kept, short = peaking(keep_best=True, out=tmp_path / "kept"), peaking(epochs=2, out=tmp_path / "short")
    assert (len(kept.metrics["epochs"]), kept.metrics["best_epoch"]) == (6, 2)
    assert kept.metrics["dev"]["loss"] == short.metrics["dev"]["loss"] != kept.metrics["epochs"][-1]["dev_loss"]
    assert tabs.load(tmp_path / "kept").predict("Ada met Bo") == short.predict("Ada met Bo")
    assert all(map(torch.equal, load_teacher(tmp_path / "kept/model"), load_teacher(tmp_path / "short/model")))


@pytest.mark.slow
@pytest.mark.parametrize(("patience", "epochs"), [(1, 3), (3, 5), (4, 6), (9, 6)])
def test_patience_counts_the_epochs_since_the_best(peaking, patience, epochs):
    metrics = peaking(patience=patience).metrics
    assert (len(metrics["epochs"]), metrics["out_of_patience"]) == (epochs, epochs < 6)
    assert metrics["dev"]["loss"] == metrics["epochs"][-1]["dev_loss"]


@pytest.mark.slow
def test_the_best_epoch_and_the_patience_outlive_a_stop(peaking, tmp_path):
    def stop(epoch):
        if epoch["epoch"] == 3:
            signal.raise_signal(signal.SIGTERM)

    keywords = {"keep_best": True, "patience": 3}
    with pytest.raises(Interrupted):
        peaking(out=tmp_path, on_epoch=stop, **keywords)
    resumed, whole = peaking(out=tmp_path, resume=True, **keywords).metrics, peaking(**keywords).metrics
    assert (len(resumed["epochs"]), resumed["dev"]) == (5, whole["dev"])


@pytest.mark.slow
def test_the_summary_says_why_training_ended(tabs_command, data, bilstm, tmp_path):
    done = tabs_command("train", *data, *bilstm, "--out", tmp_path, "--select", "none", "--keep-best", "--patience", 1)
    assert "the best on dev" in done.out
    assert "dev F1 did not rise after epoch" in done.out
    assert "no sentence was selected" not in done.out
