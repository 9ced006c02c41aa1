import math
import random

import numpy as np
import pytest
import torch

import tabs
from tabs.data.corpus import Sentence
from tabs.data.splits import Splits
from tabs.models.tagger import Tagger
from tabs.selection.guess import Guess
from tabs.selection.judge import DISAGREEING, UNSURE, Doubts
from tabs.selection.policies.gated import GatedPlan
from tabs.selection.streams import Streams
from tabs.selection.world import World
from tabs.training import loop, snapshot
from tabs.training.cropping import Span, spans_around
from tabs.training.recipe import recipe_from
from tabs.training.setup import set_up
from tests import samples

BILSTM = {"model": "bilstm", "embedding_size": 16, "hidden_size": 16, "layers": 1, "lr": 0.03, "batch_size": 8}
HARD = range(0, 1200, 20)


@pytest.fixture(scope="module")
def splits():
    """Long sentences of fillers. In each hard one, word 15 is a name that the corpus has just this once."""
    chance, pairs = random.Random(0), []
    for index in range(1200):
        words, tags = chance.choices(samples.FILLERS, k=30), ["O"] * 30
        if index in HARD:
            words[15], tags[15] = "".join(chance.choices("ABCDEFGH", k=8)), chance.choice(["B-PER", "B-LOC"])
        pairs.append((words, tags))
    return Splits(tabs.read(pairs), tabs.read(pairs[:40]))


@pytest.fixture
def watch(splits, monkeypatch):
    def run(crops=True, **keywords):
        training, trained, scanned = set_up(splits, recipe_from(BILSTM | keywords)), [[]], [[]]
        training.crops.enabled |= crops  # as for a pretrained encoder
        step, scored = loop.step, Tagger.scored

        def watched_step(training, batch):
            ends = batch.starts + batch.words.sum(dim=1).cpu()
            trained[-1].append(list(map(Span, batch.ids.tolist(), batch.starts.tolist(), ends.tolist())))
            assert training.tagger.training
            step(training, batch)

        def watched_scan(tagger, examples, ids, *rest, **keywords):
            scanned[-1] += ids if examples is training.examples else []
            return scored(tagger, examples, ids, *rest, **keywords)

        monkeypatch.setattr(loop, "step", watched_step)
        monkeypatch.setattr(Tagger, "scored", watched_scan)
        for pause in loop.pauses(training):
            if pause.dev:
                trained.append([])
                scanned.append([])
        return training, trained[:-1], scanned[:-1]

    return run


def test_the_first_epoch_trains_on_the_hard_spans_in_full_batches_and_scans_little_else(watch):
    training, (batches,), (scanned,) = watch(epochs=1)
    spans = [span for batch in batches for span in batch]
    assert {span.sentence for span in spans if span.start <= 15 < span.end} >= set(HARD)
    assert sum(span == (span.sentence, 11, 20) for span in spans) > len(HARD) / 2
    assert sum(len(batch) != 8 for batch in batches) <= 1
    assert len(spans) < len(scanned) == len(set(scanned)) < 1200 / 2
    (epoch,) = training.epochs
    assert epoch["sentences"] == epoch["unsure"] + epoch["disagreeing"] == len({span.sentence for span in spans})
    assert epoch["steps"] == len(batches)


def test_a_settled_sentence_skips_the_next_scan_unless_its_turn_has_come(watch):
    _, trained, scanned = watch(epochs=2)
    doubted = {span.sentence for batch in trained[0] for span in batch}
    settled = set(scanned[0]) - doubted
    assert doubted <= set(scanned[1])
    assert 0 < len(settled & set(scanned[1])) < len(settled) / 5


@pytest.mark.slow
def test_without_the_gate_the_doubted_spans_of_the_last_scan_are_trained_on_and_nothing_is_scanned(watch, monkeypatch):
    monkeypatch.setattr(GatedPlan, "MOST_PASSING", 0)
    training, trained, scanned = watch(epochs=3)
    first, second = ({span for batch in batches for span in batch} for batches in trained[:2])
    assert {span for span in first if span[1:] == (11, 20)} & second
    assert {span.sentence for span in first} < {span.sentence for span in second}
    assert scanned[1:] == [[], []]
    assert training.epochs[2]["unsure"] + training.epochs[2]["disagreeing"] < len(first)


def test_an_encoder_that_starts_from_nothing_gets_whole_sentences(watch):
    _, (batches,), _ = watch(epochs=1, crops=False)
    assert {span[1:] for batch in batches for span in batch} == {(0, 30)}


@pytest.mark.slow
@pytest.mark.parametrize("most_passing", [0, 1], ids=["the gate goes", "the gate stays"])
def test_a_run_resumes_exactly_from_each_kind_of_place(splits, most_passing, monkeypatch):
    monkeypatch.setattr(GatedPlan, "MOST_PASSING", most_passing)

    def begun(crops=False):
        training = set_up(splits, recipe_from(BILSTM | {"epochs": 2}))
        training.crops.enabled = crops
        return training

    def result(training):
        weights = [weight.tolist() for weight in training.tagger.parameters()]
        return weights, [epoch | {"seconds": 0} for epoch in training.epochs]

    whole = begun(crops=True)
    pauses = len(list(loop.pauses(whole)))
    for stop in (1, 3, pauses // 2, pauses - 2):
        stopped = begun(crops=True)
        for _ in zip(range(stop), loop.pauses(stopped), strict=False):
            pass
        state, resumed = snapshot.capture(stopped), begun()
        snapshot.restore(resumed, state)
        list(loop.pauses(resumed))
        assert result(resumed) == result(whole), stop


@pytest.mark.slow
def test_a_model_with_nothing_to_learn_ends_without_a_step(small_run, tmp_path):
    easy = [(["the", "old"], ["D", "A"])] * 64
    small_run(easy, easy, select="none", epochs=20, out=tmp_path / "first")
    metrics = small_run(easy, easy, model=tmp_path / "first", epochs=None, out=tmp_path / "second").metrics
    assert (metrics["steps"], metrics["dev"]["f1"]) == (0, 1)


def test_scans_count_as_selection_and_as_training_time(small_run):
    seconds = small_run().metrics["seconds"]
    assert 0 < seconds["scan"] < seconds["scan"] + seconds["vote"] < seconds["select"] < seconds["total"]


@pytest.mark.parametrize(
    ("doubted", "wanted"),
    [
        ([10], [(6, 15)]),
        ([5], [(0, 10)]),
        ([34], [(30, 40)]),
        ([6, 17], [(2, 22)]),
        ([6, 18], [(2, 11), (14, 23)]),
        ([21], [(17, 28)]),
        ([30], [(24, 35)]),
    ],
)
def test_spans_hold_the_doubts_their_context_and_whole_entities(doubted, wanted):
    tags = ["O"] * 24 + ["B-X", "I-X", "I-X", "I-X"] + ["O"] * 12
    assert spans_around(7, tags, doubted) == [Span(7, *span) for span in wanted]


def test_the_guess_carries_over_to_words_that_it_has_not_met():
    guess = Guess([Sentence(["the", f"Name{index}", "left"], ["O", "B-PER", "O"]) for index in range(500)])
    words = np.arange(1500)
    assert (guess.chances(words) == 0.5).all()
    guess.learn(words[:1200], words[:1200] % 3 == 1)
    the, name, left = guess.chances(words[1200:]).reshape(-1, 3).T
    assert max(*the, *left) < 0.1 < 0.5 < name.min()


@pytest.mark.parametrize(
    ("wrong", "epochs"),
    [
        ([100, 40, 30], 6),
        ([100, 40, 30, 5, 5], 6),
        ([100, 70, 45, 25], math.inf),
        ([100, 99, 98], math.inf),
        ([0, 0], 4),
    ],
)
def test_the_rate_is_held_until_the_errors_have_halved_and_levelled_off(wrong, epochs):
    plan = GatedPlan(100, None, Streams(0), World())
    for epoch, count in enumerate(wrong):
        plan.update(torch.arange(100), verdicts(DISAGREEING, count, 100))
        plan.choose(epoch + 1, 0)
    assert plan.enough_epochs() == epochs


@pytest.mark.parametrize(("passing", "is_gated", "unsure"), [(60, True, 60 + 20), (61, False, 61)])
def test_the_gate_goes_once_most_sentences_pass_it_and_those_spared_a_scan_are_then_settled(passing, is_gated, unsure):
    plan = GatedPlan(100, None, Streams(0), World())
    plan.chosen = plan.choose(0, 0).chosen
    plan.update(torch.arange(80), verdicts(UNSURE, passing, 80))
    assert (plan.choose(1, 0).unsure, plan.is_gated) == (unsure, is_gated)


def verdicts(kind, count, among):
    return Doubts(kind * (torch.arange(among) < count).to(torch.int8))


@pytest.mark.slow
def test_only_a_run_without_a_limit_ends_on_evidence_and_a_resumed_one_remembers():
    easy = tabs.read(samples.sentences(200))

    def begun(**limit):
        return set_up(Splits(easy, easy), recipe_from(BILSTM | limit))

    limited, free = begun(epochs=10), begun()
    list(loop.pauses(limited))
    for pause in loop.pauses(free):
        if pause.dev and len(free.epochs) == 4:
            resumed = begun()
            snapshot.restore(resumed, snapshot.capture(free))
    assert 4 < len(free.epochs) == resumed.selection.progress.limits.epochs < len(limited.epochs) == 10
