"""`auto` in `tabs train`: what it saves, and when it stops."""

import pytest

import tabs
from tabs.data.splits.division import Splits
from tabs.reports import text
from tabs.training import loop
from tabs.training.folder import checkpoints
from tabs.training.recipe import recipe_from
from tabs.training.setup import set_up
from tabs_kernels import encoder as kernels
from tests import samples

BILSTM = {"model": "bilstm", "embedding_size": 16, "hidden_size": 16, "layers": 1, "lr": 0.03, "batch_size": 8}


@pytest.fixture
def small_encoders_pay(monkeypatch):
    monkeypatch.setenv("TABS_LEAST_WORK", "0")


@pytest.mark.slow
@pytest.mark.parametrize("head", ["softmax", "crf"])
def test_selection_saves_work_and_costs_no_f1(small_run, encoder, small_encoders_pay, head, monkeypatch):
    def counted(gradient, draw, row_weights=kernels.row_weights):
        weights = row_weights(gradient, draw)
        shares.append((weights > 0).float().mean().item())
        return weights

    shares = []
    monkeypatch.setattr(kernels, "row_weights", counted)
    keywords = {"train": samples.sentences(400), "model": encoder(), "lr": 0.005, "epochs": 6, "head": head}
    all_data = small_run(**keywords, select="none").metrics
    assert not shares
    metrics = small_run(**keywords).metrics
    assert all_data["steps"] > metrics["steps"] >= metrics["selecting_steps"] > metrics["steps"] / 2
    assert sum(shares) < 0.75 * len(shares)
    assert metrics["dev"]["f1"] >= all_data["dev"]["f1"] - 0.01 > 0.95
    assert 0 < metrics["seconds"]["vote"] < metrics["seconds"]["select"] < metrics["seconds"]["total"]


@pytest.mark.slow
@pytest.mark.parametrize("student", ["bilstm", "bert"])
def test_any_student_keeps_its_first_steps_and_a_long_run_saves_the_rest(small_run, encoder, student):
    model = {} if student == "bilstm" else {"model": encoder(), "lr": 0.005}
    short, long = (small_run(**model, epochs=epochs).metrics for epochs in (2, 40))
    assert short["saved"]["steps"] >= 0.9 * short["saved"]["planned_steps"]
    assert long["steps"] == long["saved"]["steps"] < 0.5 * long["saved"]["planned_steps"]
    assert long["dev"]["f1"] > 0.95
    assert f"{long['steps']} of {40 * long['epochs'][0]['steps']} planned steps" in text.summary(long)
    assert "all had an exact backward pass" in text.summary(long)


@pytest.mark.parametrize(("student", "is_grouped"), [("bilstm", True), ("bert", False)])
def test_only_a_student_that_pads_gets_batches_of_like_length(encoder, monkeypatch, student, is_grouped):
    corpus = tabs.read([(["word", str(at)] * (1 + at % 2 * 5), ["O", "B-X"] * (1 + at % 2 * 5)) for at in range(32)])
    recipe = recipe_from(BILSTM if student == "bilstm" else {"model": encoder(), "batch_size": 8})
    are_full = []
    monkeypatch.setattr(loop, "step", lambda _, batch: are_full.append(bool(batch.words.all())))
    list(loop.steps(set_up(Splits(corpus, corpus), recipe)))
    assert are_full == [is_grouped] * 4


@pytest.mark.slow
def test_no_crop_has_an_exact_backward_pass(small_run, encoder, small_encoders_pay):
    options = {"model": encoder(), "lr": 0.01, "epochs": 3}
    sampled, exact = (small_run(**options, crop=crop).metrics for crop in (True, False))
    assert exact["dev"] == small_run(**options, select="scanless").metrics["dev"] != sampled["dev"]
    assert exact["selecting_steps"] is None


@pytest.mark.slow
def test_a_run_resumes_exactly_while_it_samples_and_rounds(tmp_path, small_encoders_pay):
    corpus, model = tabs.read(samples.sentences(101)), samples.save_transformer(tmp_path, hidden_size=64)
    recipe = recipe_from({"model": model, "lr": 0.01, "batch_size": 1, "epochs": 2})

    def result(training):
        list(loop.pauses(training))
        state = training.tagger.student.quick_encoder.state_dict()
        assert state["savings"]["selecting_calls"] > 100  # so the rounding is checked again after the first stop
        return [weight.tolist() for weight in training.tagger.parameters()], state

    wanted = result(set_up(Splits(corpus, corpus), recipe))
    for stop in (4, 102, 105):
        stopped = set_up(Splits(corpus, corpus), recipe)
        for _ in zip(range(stop), loop.pauses(stopped), strict=False):
            pass
        state, resumed = checkpoints.capture(stopped), set_up(Splits(corpus, corpus), recipe)
        checkpoints.restore(resumed, state)
        assert result(resumed) == wanted, stop


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ({"epochs": None}, "after epoch 10"),
        ({"epochs": 1}, "--epochs"),
        ({"epochs": None, "budget": 0.05}, "--budget"),
        ({"epochs": 30, "patience": 1}, "did not rise"),
    ],
)
def test_a_run_says_why_it_ended(small_run, limit, reason):
    assert reason in text.summary(small_run(**limit).metrics)


@pytest.mark.parametrize("schedule", ["held", "constant"])
def test_the_rate_falls_with_an_epochs_share_unless_it_is_constant(schedule):
    easy = tabs.read(samples.sentences(200))
    training = set_up(Splits(easy, easy), recipe_from(BILSTM | {"epochs": 10, "schedule": schedule}))
    next(pause for pause in loop.pauses(training) if len(training.epochs) == 4)
    share = training.epochs[-1]["sentences"] / 200
    assert share < 0.8
    assert training.optimizer.rate == pytest.approx(0.03 * (share if schedule == "held" else 1))
