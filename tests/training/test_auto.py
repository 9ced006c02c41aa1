"""`auto` in `tabs train`: what it saves, when it stands aside, and when it stops."""

import math

import pytest
import torch

import tabs
from tabs.data.splits import Splits
from tabs.encoder import rounding, sampling
from tabs.reports import text
from tabs.selection.distributed import World
from tabs.selection.policies.auto import AutoSampler
from tabs.selection.random_streams import Streams
from tabs.selection.scorer import SETTLED, Doubts
from tabs.training import loop, snapshot
from tabs.training.recipe import recipe_from
from tabs.training.setup import set_up
from tabs.training.stopping import last_epoch
from tests import samples

BILSTM = {"model": "bilstm", "embedding_size": 16, "hidden_size": 16, "layers": 1, "lr": 0.03, "batch_size": 8}


@pytest.fixture
def small_encoders_pay(monkeypatch):
    monkeypatch.setattr(sampling, "_LEAST_WORK_ON_CPU", 0)
    monkeypatch.setattr(sampling, "_LEAST_WORK_ELSEWHERE", 0)


@pytest.mark.slow
@pytest.mark.parametrize("head", ["softmax", "crf"])
def test_selection_saves_work_and_costs_no_f1(small_run, encoder, small_encoders_pay, head, monkeypatch):
    def counted(gradient, draw, row_weights=sampling.row_weights):
        weights = row_weights(gradient, draw)
        shares.append((weights > 0).float().mean().item())
        return weights

    shares = []
    monkeypatch.setattr(sampling, "row_weights", counted)
    keywords = {"train": samples.sentences(400), "model": encoder(), "lr": 0.005, "epochs": 6, "head": head}
    all_data = small_run(**keywords, select="none").metrics
    assert not shares
    metrics = small_run(**keywords).metrics
    assert all_data["steps"] == metrics["steps"] >= metrics["selecting_steps"] > metrics["steps"] / 2
    assert sum(shares) < 0.75 * len(shares)
    assert metrics["dev"]["f1"] >= all_data["dev"]["f1"] - 0.01 > 0.95
    assert 0 < metrics["seconds"]["vote"] < metrics["seconds"]["select"] < metrics["seconds"]["total"]


@pytest.mark.slow
def test_only_a_large_student_drops_sentences_and_an_epoch_keeps_its_steps(small_run, encoder, monkeypatch, request):
    def epoch_sizes():
        metrics = small_run(train=samples.sentences(400), model=encoder(), lr=0.005, epochs=5).metrics
        return [epoch["sentences"] for epoch in metrics["epochs"]]

    monkeypatch.setattr(AutoSampler, "FEWEST_SENTENCES", 200)
    (everything,) = set(epoch_sizes())
    request.getfixturevalue("small_encoders_pay")
    sizes = epoch_sizes()
    assert (sizes[0], sizes[-1], min(sizes)) == (everything, 200, 200)


@pytest.mark.slow
def test_a_long_run_ends_on_sentences_from_the_whole_corpus(encoder, small_encoders_pay, monkeypatch):
    monkeypatch.setattr(AutoSampler, "FEWEST_SENTENCES", 200)
    corpus = tabs.read(samples.sentences(400))
    recipe = recipe_from({"model": encoder(), "lr": 0.005, "batch_size": 8, "epochs": 5})
    training = set_up(Splits(corpus, corpus), recipe)
    selection, step, were_chosen = training.selection, loop.step, {False: [], True: []}

    def noted_step(own, batch):
        were_chosen[selection.progress.done >= 7 / 8] += selection.sampler.chosen[batch.origins[0]].tolist()
        step(own, batch)

    monkeypatch.setattr(loop, "step", noted_step)
    list(loop.pauses(training))
    assert all(were_chosen[False])
    assert 0.3 < sum(were_chosen[True]) / len(were_chosen[True]) < 0.7


def test_every_settled_sentence_comes_back_within_five_epochs():
    sampler = AutoSampler(20_000, None, Streams(0), World())
    sampler.update(torch.arange(20_000), Doubts(torch.full((20_000,), SETTLED, dtype=torch.int8)))
    chosen = torch.stack([sampler.choose(epoch, 0.0).chosen for epoch in range(1, 6)])
    assert chosen.sum(dim=0).unique().tolist() == [1]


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
    assert exact["dev"] == small_run(**options, select="none").metrics["dev"] != sampled["dev"]
    assert exact["selecting_steps"] is None


@pytest.mark.slow
@pytest.mark.parametrize("student", ["bilstm", "bert"])
def test_where_sampling_cannot_pay_the_run_is_that_on_all_data(small_run, encoder, student):
    model = {} if student == "bilstm" else {"model": encoder()}
    auto, all_data = (small_run(**model, select=select).metrics for select in ("auto", "none"))
    assert auto["dev"] == all_data["dev"]
    assert "no step selected" in text.summary(auto)


@pytest.mark.slow
def test_a_run_resumes_exactly_while_it_samples_and_rounds(tmp_path, small_encoders_pay, monkeypatch):
    monkeypatch.setattr(AutoSampler, "FEWEST_SENTENCES", 64)
    monkeypatch.setattr(rounding, "_CALLS_BETWEEN_CHECKS", 7)
    corpus, model = tabs.read(samples.sentences(96)), samples.save_transformer(tmp_path, hidden_size=64)
    recipe = recipe_from({"model": model, "lr": 0.01, "batch_size": 8, "epochs": 4})

    def result(training):
        list(loop.pauses(training))
        state = training.tagger.student.quick_encoder.state_dict()
        assert state["savings"]["selecting_calls"]
        return [weight.tolist() for weight in training.tagger.parameters()], state

    wanted = result(set_up(Splits(corpus, corpus), recipe))
    for stop in (4, 13, 36):
        stopped = set_up(Splits(corpus, corpus), recipe)
        for _ in zip(range(stop), loop.pauses(stopped), strict=False):
            pass
        state, resumed = snapshot.capture(stopped), set_up(Splits(corpus, corpus), recipe)
        snapshot.restore(resumed, state)
        assert result(resumed) == wanted, stop


@pytest.mark.parametrize(
    ("losses", "epochs"),
    [([1], math.inf), ([1, 0.15], math.inf), ([1, 0.2, 0.15], 5), ([1, 0.99, 0.98], math.inf), ([0, 0], 3)],
)
def test_the_rate_is_held_until_the_loss_has_fallen_and_levelled_off(losses, epochs):
    assert last_epoch(losses) == epochs


@pytest.mark.slow
def test_only_a_run_without_a_limit_stops_by_itself_and_a_resumed_one_remembers():
    easy = tabs.read(samples.sentences(200))

    def begun(**limit):
        return set_up(Splits(easy, easy), recipe_from(BILSTM | limit))

    free = begun()
    for pause in loop.pauses(free):
        if pause.dev and len(free.epochs) == 4:
            resumed = begun()
            snapshot.restore(resumed, snapshot.capture(free))
    assert 4 < len(free.epochs) == resumed.selection.progress.limits.epochs < 10
    assert len(loop.run(begun(epochs=10))["epochs"]) == 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ({"epochs": None}, "levelled off"),
        ({"epochs": 1}, "--epochs"),
        ({"epochs": None, "budget": 0.05}, "--budget"),
        ({"epochs": 30, "patience": 1}, "did not rise"),
    ],
)
def test_a_run_says_why_it_ended(small_run, limit, reason):
    assert reason in text.summary(small_run(**limit).metrics)
