import copy
import io
import itertools
import pickle
import subprocess
import sys

import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset

import tabs
from tabs.integrations.tap import Tap
from tabs.selection.distributed import Streams
from tabs.selection.policies import POLICIES
from tests.selection.toy import Loop, Model, dataset

# One teacher serves all policies here, and a regular loop gets no other warning.
pytestmark = pytest.mark.filterwarnings("error:tabs. (?!select=)", "ignore:tabs. select=.* ignores")
QUICK_TEACHER = tabs.TeacherSettings(teacher_lr=0.03)


def sizes(loop):
    return [record.sentences for record in loop.selector.history]


def test_none_trains_on_everything_in_a_new_order_each_epoch():
    loop = Loop("none", 3).run()
    assert all(sorted(epoch) == list(range(101)) for epoch in loop.seen)
    assert loop.seen[0] != loop.seen[1]
    assert [(record.epoch, record.sentences, record.steps) for record in loop.selector.history] == [
        (n, 101, 13) for n in (1, 2, 3)
    ]


def test_paper_selects_exactly_what_algorithm_1_does():
    loop = Loop("paper", teacher=tabs.TeacherSettings(teacher_lr=0.01, initial_rho=-3.3)).run(steps=13)
    loop.selector.end_epoch()
    state, batch = loop.selector.state_dict(), next(iter(DataLoader(loop.data, 101)))
    features, (mu, rho) = loop.model.eval().body(batch["ids"]), (state["policy"][name] for name in ("mu", "rho"))
    votes = tabs.vote(
        features,
        mu[:, :-1],
        rho[:, :-1],
        loop.model.out(features).argmax(dim=-1),
        mask=batch["labels"] != -100,
        bias_mu=mu[:, -1],
        bias_rho=rho[:, -1],
        seed=Streams(0).seed_for(2, 1),
        backend="reference",
    )
    assert 0 < votes.selected.sum() < 101
    assert sorted(loop.selector.sampler) == votes.selected.nonzero().flatten().tolist()
    record = loop.selector.history[-1]
    assert (record.unsure, record.disagreeing) == ((votes.selected & ~votes.disagrees).sum(), votes.disagrees.sum())


@pytest.mark.slow
@pytest.mark.parametrize(
    "loader", [{}, {"num_workers": 2, "prefetch_factor": 4}, {"num_workers": 1, "persistent_workers": True}]
)
def test_auto_keeps_the_hard_sentences_whatever_the_loader_prefetches(loader):
    loop = Loop("auto", loader=loader).run()
    assert set(range(0, 101, 10)) <= set(loop.seen[-1])
    assert len(loop.seen[-1]) < 90
    assert loop.seen == Loop("auto").run().seen


def test_auto_looks_again_at_every_dropped_sentence():
    loop = Loop("auto", 14).run()
    assert set(itertools.chain(*loop.seen[4:])) == set(range(101))
    assert all(record.revisited for record in loop.selector.history[6:10])


def test_the_baselines_keep_their_share():
    random = Loop("random", 3, keep=0.3).run()
    assert sizes(random) == [31] * 3
    assert set(random.seen[0]) != set(random.seen[1])
    assert sorted(Loop("topk", 1, keep=0.25).run().weights[0].tolist()) == [0] * 6 + [4] * 2
    infobatch = Loop("infobatch", 8).run()
    assert sizes(infobatch)[0] == sizes(infobatch)[-1] == 101 > max(sizes(infobatch)[1:-1])
    assert set(torch.cat(infobatch.weights).tolist()) == {1, 2}


@pytest.mark.slow
@pytest.mark.parametrize("select", POLICIES)
def test_the_learning_rate_reaches_zero_however_the_epochs_shrink(select):
    loop = Loop(select, teacher=tabs.TeacherSettings(initial_rho=-2, teacher_lr=0.01)).run()
    assert (len(loop.seen), loop.selector.progress, loop.schedule.get_last_lr()) == (6, 1, [0])


def test_an_empty_selection_ends_training():
    loop = Loop("paper", 50, teacher=tabs.TeacherSettings(initial_rho=-20, teacher_lr=0.05)).run()
    assert 1 <= len(sizes(loop)) < 50
    assert all(sizes(loop))
    assert list(loop.loader) == []


def test_a_budget_ends_training_within_an_epoch_with_the_rate_decayed():
    loop = Loop("none", None, budget=20, clock=lambda: len(forward_passes))
    forward_passes = []
    loop.model.register_forward_hook(lambda *_: forward_passes.append(1))
    assert [len(epoch) for epoch in loop.run().seen] == [101, 7 * 8]
    assert loop.schedule.get_last_lr() == [0]


@pytest.mark.parametrize("drop_last", [False, True])
def test_a_fixed_loop_over_epochs_needs_no_end_epoch(drop_last):
    loop = Loop("random", 3, loader={"drop_last": drop_last})
    for _ in range(4):
        for batch in loop.loader:
            loop.selector.observe(batch["labels"])
    with pytest.warns(UserWarning, match="every further epoch is empty"):
        assert list(loop.loader) == []
    assert [record.steps for record in loop.selector.history] == [6 if drop_last else 7] * 3


def test_beside_a_batch_sampler_the_sampler_still_gives_sentences():
    selector = Loop("random").selector
    batches = selector.batch_sampler(BatchSampler(range(101), 7, False))
    assert (len(selector.sampler), len(batches)) == (51, 8)
    assert list(selector.sampler) == selector.state_dict()["chosen"].nonzero().flatten().tolist()


@pytest.mark.parametrize(("select", "hooks"), [("auto", 1), ("paper", 0), ("none", 0)])
def test_only_a_policy_that_reads_the_gradient_hooks_it(select, hooks):
    loop, inputs = Loop(select), []
    loop.model.out.register_forward_pre_hook(lambda _, given: inputs.extend(given))
    loop.model(**next(iter(loop.loader)))
    assert len(inputs[0]._backward_hooks or {}) == hooks


def test_a_users_batcher_gets_the_chosen_sentences():
    loop = Loop("auto")
    batches = loop.selector.batch_sampler(lambda chosen: BatchSampler(sorted(chosen, reverse=True), 7, False))
    loop.loader = DataLoader(loop.data, batch_sampler=batches)
    assert len(loop.loader) == 15
    last = loop.run().seen[-1]
    assert last == sorted(last, reverse=True)
    assert set(range(0, 101, 10)) <= set(last) < set(range(101))


@pytest.mark.parametrize("select", ["auto", "paper"])
def test_weights_gradients_modes_and_the_random_stream_are_untouched(select):
    loop = Loop(select)
    loop.model.out.eval()
    weights = copy.deepcopy(loop.model.state_dict())
    for batch in loop.loader:
        loop.model(**batch)
        stream = torch.get_rng_state()
        loop.selector.observe(batch["labels"])
    loop.selector.end_epoch()
    assert torch.equal(stream, torch.get_rng_state())
    torch.testing.assert_close(loop.model.state_dict(), weights, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in loop.model.parameters())
    assert (loop.model.body.training, loop.model.out.training) == (True, False)


@pytest.mark.parametrize("select", ["auto", "paper"])
@pytest.mark.slow
def test_works_under_compile_and_autocast(select):
    torch.compiler.reset()
    plain, loop = (Loop(select, 5, teacher=QUICK_TEACHER) for _ in range(2))
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        torch.manual_seed(1)
        plain.run()
        torch.manual_seed(1)
        loop.run(forward=torch.compile(loop.model, fullgraph=True, backend="eager"))
    assert loop.seen == plain.seen
    assert sizes(loop)[-1] < 101


@pytest.mark.slow
@pytest.mark.parametrize("select", POLICIES)
@pytest.mark.parametrize("steps", [13, 17])
def test_a_resumed_run_equals_one_never_stopped(select, steps):
    whole = Loop(select, teacher=QUICK_TEACHER).run()
    first, file = Loop(select, teacher=QUICK_TEACHER).run(steps), io.BytesIO()
    parts = ("model", "optimizer", "schedule", "selector")
    torch.save([torch.get_rng_state(), *(getattr(first, part).state_dict() for part in parts)], file)

    second = Loop(select, teacher=QUICK_TEACHER)
    stream, *states = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    for part, state in zip(parts, states, strict=True):
        getattr(second, part).load_state_dict(state)
    torch.set_rng_state(stream)
    second.run()
    assert list(itertools.chain(*first.seen, *second.seen)) == list(itertools.chain(*whole.seen))
    assert sizes(second) == sizes(whole)
    torch.testing.assert_close(second.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


class Stream(IterableDataset):
    def __iter__(self):
        yield from dataset()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: Loop(data=Stream()), "can only be iterated; pass the data set itself"),
        (lambda: Loop("best"), "select must be one of auto, scanless, paper"),
        (lambda: Loop(epochs=0), "epochs must be positive"),
        (lambda: Loop(keep=0.5), "keep applies to random, topk, infobatch, not to auto"),
        (lambda: Loop(head="body"), r"head must be an nn.Linear or the name of one.*\['out'\]"),
        (lambda: Loop(head=None).run(), "head was not found.*pass head="),
        (lambda: Loop(loader={"sampler": None, "shuffle": True}).run(), "pass sampler=selector.sampler"),
        (lambda: Loop().run(forward=lambda **_: None), "the head has not run"),
        (
            lambda: Loop().selector.load_state_dict(Loop(data=dataset(50)).selector.state_dict()),
            "sentences = 50, but this run has 101",
        ),
        (lambda: Loop().selector.load_state_dict({"format_version": 99}), "is newer than this release reads"),
        (lambda: tabs.TeacherSettings(threshold=2), "threshold must be from 0 to 1"),
    ],
)
def test_misuse_says_what_to_do(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse()


def test_a_copy_of_the_model_carries_no_batch():
    model = Model()
    Loop(model=model).run(steps=1).model(**next(iter(DataLoader(dataset(), 4))))
    assert [hook.take() for hook in copy.deepcopy(model).out._forward_hooks.values()] == [[]]


@pytest.mark.slow
def test_importing_tabs_loads_no_framework():
    code = "import sys, tabs; tabs.Selector; print({'transformers', 'lightning', 'accelerate'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"


def test_two_million_sentences_take_a_few_bytes_each():
    selector = tabs.Selector(Model(), range(2_000_000), head="out")
    assert len(selector.sampler) == 2_000_000
    state = selector.state_dict()
    assert sum(tensor.nbytes for tensor in [state["chosen"], *state["policy"].values()]) < 10 * 2_000_000


def test_without_a_limit_a_run_has_ten_epochs_and_says_what_it_saved(capsys):
    loop = Loop("auto", epochs=None).run()
    assert (len(loop.seen), loop.schedule.get_last_lr()) == (10, [0])
    assert loop.selector.saved == (len(loop.weights), 130, sum(map(len, loop.seen)), 1010)
    assert capsys.readouterr().err == f"tabs: {loop.selector.saved}\n"
    assert f"{len(loop.weights)} of 130 planned steps" in str(loop.selector.saved)


def test_a_run_on_every_sentence_never_reports_more_steps_than_were_planned(capsys):
    Loop("topk", loader={"drop_last": True}).run()
    assert "saved 0% of the steps: 72 of 72 planned" in capsys.readouterr().err


def test_a_run_that_ends_inside_an_epoch_counts_that_part():
    loop = Loop("random", epochs=2.5, data=dataset(128)).run()
    assert loop.selector.saved == (20, 40, 160, 320)


@pytest.mark.parametrize("select", ["auto", "paper", "random"])
@pytest.mark.parametrize("steps", [5, 13])
def test_loading_and_asking_for_the_length_change_nothing(select, steps):
    first, passes = Loop(select, teacher=QUICK_TEACHER).run(steps), []
    state, resumed = first.selector.state_dict(), Loop(select, teacher=QUICK_TEACHER, model=first.model)
    first.model.register_forward_hook(lambda *_: passes.append(1))
    resumed.selector.load_state_dict(state)
    for loop in (first, resumed):
        length = len(loop.selector.sampler)
        assert (passes, repr(loop.selector.state_dict())) == ([], repr(state))
    awaits_scan = (select, steps) == ("paper", 13)
    assert length == (101 if awaits_scan else len(list(resumed.selector.sampler)))


def test_a_batch_sampler_made_after_loading_has_the_coming_epochs_length():
    def loader(loop):
        batches = loop.selector.batch_sampler(lambda chosen: BatchSampler(chosen, 8, drop_last=True))
        return DataLoader(loop.data, batch_sampler=batches)

    first, resumed = Loop("random"), Loop("random")
    first.loader = loader(first)
    resumed.selector.load_state_dict(first.run(steps=6).selector.state_dict())
    assert len(batches := loader(resumed)) == len(list(batches)) == 6


def test_a_teachers_setting_that_the_policy_ignores_gets_a_warning():
    with pytest.warns(UserWarning, match="select='auto' ignores the teacher's initial_rho, which is for paper"):
        Loop("auto", teacher=tabs.TeacherSettings(initial_rho=-2, n_samples=8))


def test_a_model_that_was_pickled_with_the_first_releases_hook_opens():
    model = Model()
    model.out.register_forward_hook(Tap())
    stored = pickle.dumps(model, protocol=0).replace(b"tabs.integrations.tap", b"tabs.selection.tap")
    assert b"tabs.selection.tap" in stored
    assert pickle.loads(stored)(**next(iter(DataLoader(dataset(), 4)))) > 0


@pytest.mark.parametrize("select", ["auto", "paper"])
def test_a_finished_run_can_be_given_more_epochs(select):
    first = Loop(select, 2).run()
    longer = Loop(select, 4, model=first.model)
    longer.selector.load_state_dict(first.selector.state_dict())
    assert [record.epoch for record in longer.run().selector.history] == [1, 2, 3, 4]


def test_a_selection_that_the_loader_drops_ends_the_run_without_end_epoch():
    loop = Loop("auto", 40, loader={"batch_size": 100, "drop_last": True})
    for _ in range(42):
        for batch in loop.loader:
            loop.model(**batch).backward()
            loop.selector.observe(batch["labels"])
            loop.optimizer.step()
            loop.optimizer.zero_grad()
    assert loop.selector.finished
    assert loop.selector.progress < 1


def test_a_run_that_is_stopped_early_says_what_it_saved_when_it_is_closed(capsys):
    Loop("random", data=dataset(128)).run(steps=12).selector.close()
    assert "12 of 24 planned steps, on 96 of 192 planned sentences" in capsys.readouterr().err
