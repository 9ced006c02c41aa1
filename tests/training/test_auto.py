"""`auto` in `tabs train`: what it saves, when it stands aside, and when it stops."""

import math

import pytest
import torch

import tabs
from tabs.data.splits import Splits
from tabs.reports import text
from tabs.selection import costs, in_batch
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


@pytest.fixture(autouse=True)
def small_corpora_select(monkeypatch):
    monkeypatch.setattr(in_batch, "_SMALLEST_CORPUS", 0)


@pytest.fixture
def trained_shares(monkeypatch):
    """Lets a small encoder select, and lists the share of the tokens that each selecting step gave gradients."""
    monkeypatch.setattr(costs, "_LEAST_WORK_ON_CPU", 0)
    monkeypatch.setattr(costs, "_LEAST_WORK_ELSEWHERE", 0)
    shares, states = [], in_batch.Chosen.states
    monkeypatch.setattr(in_batch.Chosen, "states", lambda own: shares.append((own.weights > 0).mean()) or states(own))
    return shares


@pytest.mark.slow
@pytest.mark.parametrize("head", ["softmax", "crf"])
def test_selection_saves_work_and_costs_no_f1(small_run, encoder, trained_shares, head):
    keywords = {"train": samples.sentences(400), "model": encoder(), "lr": 0.005, "epochs": 6, "head": head}
    all_data = small_run(**keywords, select="none").metrics
    assert not trained_shares
    metrics = small_run(**keywords).metrics
    assert (metrics["steps"], metrics["selecting_steps"]) == (all_data["steps"], len(trained_shares))
    assert sum(trained_shares) + metrics["steps"] - len(trained_shares) < metrics["steps"] / 2
    assert metrics["dev"]["f1"] >= all_data["dev"]["f1"] - 0.01 > 0.95
    assert 0 < metrics["seconds"]["vote"] < metrics["seconds"]["select"] < metrics["seconds"]["total"]


@pytest.mark.slow
def test_only_a_scan_that_paid_drops_sentences_and_an_epoch_keeps_its_steps(small_run, encoder, monkeypatch):
    def epoch_sizes():
        metrics = small_run(train=samples.sentences(400), model=encoder(), lr=0.005, epochs=5).metrics
        return [epoch["sentences"] for epoch in metrics["epochs"]]

    monkeypatch.setattr(AutoSampler, "FEWEST_SENTENCES", 200)
    (everything,) = set(epoch_sizes())
    monkeypatch.setattr(costs, "_LEAST_WORK_ON_CPU", 0)
    monkeypatch.setattr(costs, "_LEAST_WORK_ELSEWHERE", 0)
    sizes = epoch_sizes()
    assert (sizes[0], sizes[-1], min(sizes)) == (everything, 200, 200)


@pytest.mark.slow
@pytest.mark.parametrize(("epochs", "last_scan"), [(2, 24), (4, 42)])
def test_only_a_long_run_leaves_selection_out_of_its_last_eighth(encoder, monkeypatch, epochs, last_scan):
    corpus = tabs.read(samples.sentences(96))
    training = set_up(Splits(corpus, corpus), recipe_from({"model": encoder(), "batch_size": 8, "epochs": epochs}))
    offered = []
    monkeypatch.setattr(in_batch.InBatchSelection, "choose", lambda *_: offered.append(progress.steps))
    progress = training.selection.progress
    list(loop.pauses(training))
    assert (offered, progress.steps) == (list(range(last_scan)), 12 * epochs)


@pytest.mark.slow
def test_a_long_run_ends_on_sentences_from_the_whole_corpus(encoder, trained_shares, monkeypatch):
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
def test_no_crop_trains_on_whole_sentences(small_run, encoder, trained_shares, monkeypatch):
    lotteries, draw = [], in_batch.Lottery.draw
    monkeypatch.setattr(in_batch.Lottery, "draw", lambda own: lotteries.append(own) or draw(own))
    for crop in (True, False):
        lotteries.clear()
        small_run(model=encoder(), lr=0.01, epochs=5, crop=crop)
        assert lotteries
        assert all(lottery.kept.all() for lottery in lotteries) != crop


@pytest.mark.slow
@pytest.mark.parametrize("student", ["bilstm", "bert"])
def test_where_scans_cannot_pay_the_run_is_that_on_all_data(small_run, encoder, student):
    model = {} if student == "bilstm" else {"model": encoder()}
    auto, all_data = (small_run(**model, select=select).metrics for select in ("auto", "none"))
    assert auto["dev"] == all_data["dev"]
    assert "no step selected" in text.summary(auto)


@pytest.mark.slow
def test_a_small_corpus_gets_the_run_on_all_data(encoder, trained_shares, monkeypatch):
    corpus = tabs.read(samples.sentences(96))
    recipe = {"model": encoder(), "lr": 0.01, "batch_size": 8, "epochs": 4}

    def weights(select):
        training = set_up(Splits(corpus, corpus), recipe_from(recipe | {"select": select}))
        list(loop.pauses(training))
        return [weight.tolist() for weight in training.tagger.parameters()]

    monkeypatch.setattr(in_batch, "_SMALLEST_CORPUS", 97)
    assert weights("auto") == weights("none")
    monkeypatch.setattr(in_batch, "_SMALLEST_CORPUS", 96)
    assert weights("auto") != weights("none")


@pytest.mark.slow
@pytest.mark.parametrize(("large", "keeps_dropout"), [(97, True), (96, False)])
def test_only_a_large_corpus_selects_without_dropout(encoder, trained_shares, monkeypatch, large, keeps_dropout):
    monkeypatch.setattr(in_batch, "LARGE_CORPUS", large)
    corpus, are_the_scans, states = tabs.read(samples.sentences(96)), [], in_batch.Chosen.states

    def compared_states(own):
        found = states(own)
        are_the_scans.append(torch.allclose(found, own.scanned, atol=1e-4))
        return found

    monkeypatch.setattr(in_batch.Chosen, "states", compared_states)
    recipe = recipe_from({"model": encoder(), "lr": 0.01, "batch_size": 8, "epochs": 4})
    list(loop.pauses(set_up(Splits(corpus, corpus), recipe)))
    assert set(are_the_scans) == {not keeps_dropout}


@pytest.mark.slow
def test_a_run_resumes_exactly_while_it_selects_and_while_it_pauses(encoder, trained_shares, monkeypatch):
    monkeypatch.setattr(AutoSampler, "FEWEST_SENTENCES", 64)
    corpus = tabs.read(samples.sentences(96))
    recipe = recipe_from({"model": encoder(), "lr": 0.01, "batch_size": 8, "epochs": 4})

    def result(training):
        list(loop.pauses(training))
        return [weight.tolist() for weight in training.tagger.parameters()], training.in_batch

    wanted = result(set_up(Splits(corpus, corpus), recipe))
    assert trained_shares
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
