import random
from functools import cache
from itertools import islice

import pytest
import torch
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from torch.utils.data import BatchSampler, DataLoader

import tabs
from tabs.integrations.row_indices import CollateWithIndices
from tests.integrations.planted import BATCH, HARD, ITEMS, SENTENCES, Irregular, Model, packed, padded
from tests.selection import toy

pytestmark = pytest.mark.filterwarnings("error:tabs")
LOSING = ("continue", "continue after forward", "drop", "break")  # some sentences are never observed
HARMLESS = ("other forward", "evaluation", "pack")
QUIRKS = (*LOSING, *HARMLESS, "sort", "swap", "second pass")


@cache
def regular(select="auto"):
    return Irregular(select=select, collate_fn=padded).run().selections


def keeps_the_hard(loop):
    return all(selection >= HARD for selection in loop.selections)


@pytest.mark.slow
@pytest.mark.parametrize("opaque", [False, True])
@pytest.mark.parametrize("loader", [{}, {"drop_last": True}, {"num_workers": 1}], ids=str)
def test_a_regular_loop_gets_no_warning_and_drops_the_easy(opaque, loader):
    loop = Irregular(opaque=opaque, loader=loader).run()
    assert not loop.warnings
    assert keeps_the_hard(loop)
    assert all(len(selection) < 140 for selection in loop.selections)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("quirk", "cause"),
    [
        ("continue", "`continue`"),
        ("continue after forward", "`continue`"),
        ("drop", "drops"),
        ("sort", "sorts its rows"),
        ("swap", "in_order=False"),
        ("second pass", "second pass"),
    ],
)
@pytest.mark.parametrize("at", [0, 20])
def test_a_count_that_is_off_gets_one_warning_with_its_cause_and_cure(quirk, cause, at):
    loop = Irregular(quirk, at=at or int(quirk == "second pass")).run()
    (warning,) = loop.warnings
    assert cause in warning
    assert "indices=" in warning
    assert keeps_the_hard(loop)


@pytest.mark.slow
@pytest.mark.parametrize("quirk", QUIRKS)
def test_with_indices_nothing_is_warned_of_and_only_what_was_never_seen_is_added(quirk):
    loop = Irregular(quirk, indices=True).run()
    assert not loop.warnings
    assert keeps_the_hard(loop)
    assert len(loop.selections[-1]) < 220 if quirk in LOSING else loop.selections == regular()


@pytest.mark.parametrize("quirk", HARMLESS)
def test_other_passes_and_packing_need_no_indices(quirk):
    loop = Irregular(quirk).run()
    assert (loop.warnings, loop.selections) == ([], regular())


@pytest.mark.slow
@settings(max_examples=30, phases=[Phase.explicit, Phase.generate])
@example({"second pass"}, True, 50, 0)
@given(st.sets(st.sampled_from(QUIRKS), max_size=3), st.booleans(), st.integers(0, 50), st.integers(0, 9))
def test_any_loop_selects_as_a_regular_one_or_drops_nothing_hard(quirks, indices, at, seed):
    loop = Irregular(*quirks, indices=indices, at=at, seed=seed).run()
    assert keeps_the_hard(loop)
    assert len(loop.warnings) <= 1
    if not loop.warnings and quirks.isdisjoint(LOSING):
        assert loop.selections == Irregular(seed=seed).run().selections
    if quirks <= set(HARMLESS) or indices:
        assert not loop.warnings


@pytest.mark.slow
@pytest.mark.parametrize("quirk", ["continue", "drop", "sort", "swap"])
def test_items_that_hide_their_labels_are_checked_by_count_and_against_the_last_epoch(quirk):
    loop = Irregular(quirk, opaque=True).run()
    assert len(loop.warnings) == 1
    assert all(selection >= HARD for selection in loop.selections[quirk in ("sort", "swap") :])


def test_a_break_goes_on_where_it_stopped_and_says_so():
    loop = Irregular("break")
    with pytest.warns(UserWarning, match="after a `break`.*end_epoch") as caught:
        while not loop.selector.finished:
            loop.epoch()
    assert len(caught) == 1
    assert [record.sentences for record in loop.selector.history[1:4]] == list(map(len, regular()))


def test_a_second_pass_that_is_observed_too_is_warned_of_once():
    loop = Irregular()
    with pytest.warns(UserWarning, match="second pass") as caught:
        for _ in range(2):
            for step, batch in enumerate(loop.loader):
                for each in [batch, *(loop.loader if step == 5 else ())]:
                    loop.model(**each)
                    loop.selector.observe(each["labels"])
    loop.selector.end_epoch()
    assert (len(caught), len(loop.loader.sampler)) == (1, SENTENCES)


def test_one_lost_batch_costs_one_epoch_even_across_a_checkpoint():
    first, resumed = Irregular(), Irregular()
    for batch in islice(first.loader, 1, 9):
        first.model(**batch)
        first.selector.observe(batch["labels"])
    with pytest.warns(UserWarning, match="skipped before observe"):
        resumed.selector.load_state_dict(first.selector.state_dict())
    assert keeps_the_hard(resumed.run())
    assert len(resumed.selections[1]) < 140


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [False, True])
def test_passes_that_cannot_be_told_apart_keep_the_batch_but_two_on_one_batch_do_not(compiled):
    def selected(second_batch):
        torch.compiler.reset()
        loop = Irregular()
        model = torch.compile(loop.model, fullgraph=True, backend="eager") if compiled else loop.model
        for batch in loop.loader:
            model(batch["input_ids"])
            model(second_batch(batch["input_ids"]))
            loop.selector.observe(batch["labels"])
        loop.selector.end_epoch()
        return set(loop.selector.sampler)

    assert selected(lambda ids: ids) == regular()[0]
    with pytest.warns(UserWarning, match="unclear which pass.*features="):
        assert len(selected(lambda ids: ids.flip(0))) == SENTENCES


def test_truncation_and_random_items_raise_no_alarm_and_the_check_draws_from_no_stream():
    class Cropped(list):
        def __getitem__(self, index):
            start = random.randint(0, 1)
            return {name: values[start:] for name, values in list.__getitem__(self, index).items()}

    by_length = {"order": lambda ids: sorted(ids, key=lambda index: len(ITEMS[index]["labels"]) // 5)}
    for data, width, options in [(ITEMS, 10, by_length), (Cropped(ITEMS), 12, {})]:
        selector = tabs.Selector(model := Model(), data, head="out", epochs=3, **options)
        while not selector.finished:
            for ids in BatchSampler(selector.sampler, BATCH, False):
                model(**(batch := padded([data[index] for index in ids], width)))
                stream = random.getstate()
                selector.observe(batch["labels"])
                assert random.getstate() == stream
        assert selector.history[-1].sentences < 140


@pytest.mark.slow
def test_a_scan_follows_rows_that_are_sorted_or_packed_or_else_keeps_everything():
    def run(collate):
        return Irregular(collate_fn=collate, select="paper", teacher=tabs.TeacherSettings(teacher_lr=0.05)).run()

    plain = run(padded)
    assert len(plain.selections[-1]) < SENTENCES
    assert run(lambda items: padded(items[::-1])).selections == run(packed).selections == plain.selections
    lost = run(lambda items: {name: grid.repeat(2, 1) for name, grid in padded(items).items()})
    assert "the scan's rows" in lost.warnings[0]
    assert len(lost.selections[0]) > 240


@pytest.mark.parametrize("side", ["left", "right"])
def test_carried_indices_follow_rows_of_tuples_with_any_padding(side):
    def collate(items):
        rows = sorted((ids for ids, _ in items[1:]), key=len)
        return torch.nn.utils.rnn.pad_sequence(rows, True, 99, side), None

    pairs = [(at + 10, (torch.tensor(item["input_ids"]), "text")) for at, item in enumerate(ITEMS[:8])]
    assert CollateWithIndices(collate)(pairs)[1] == sorted(range(11, 18), key=lambda at: len(ITEMS[at - 10]["labels"]))


@pytest.mark.parametrize("marks", ["position_ids", "seq_idx", "cu_seqlens", "observe"])
def test_several_packed_rows_with_padding(marks):
    class Taking(Model):
        def forward(self, input_ids, **_):
            return super().forward(input_ids)

    selector = tabs.Selector(model := Taking(), ITEMS, head="out", order=sorted)
    next(iter(selector.sampler))
    rows = [packed(ITEMS[:3]), packed(ITEMS[3:4])]
    ids, labels, positions = (
        torch.nn.utils.rnn.pad_sequence([row[name][0] for row in rows], True, -100 * (name == "labels"))
        for name in rows[0]
    )
    starts = positions == 0
    given = {"position_ids": positions, "seq_idx": starts.cumsum(1), "cu_seqlens": starts.flatten().nonzero()[:, 0]}
    model(ids, **{marks: given.get(marks)})
    assert len(selector.observe(labels, position_ids=positions if marks == "observe" else None)) == 4
    assert selector.doubted.nonzero().tolist() == [[0, 1]]
    assert selector.state_dict()["policy"]["fresh_verdicts"][:5].tolist() == [2, 0, 0, 0, -1]


def test_an_item_that_was_packed_beforehand_stays_one_row():
    data = [{name: row[0] for name, row in packed(ITEMS[at : at + 2]).items()} for at in range(0, 40, 2)]
    selector = tabs.Selector(model := Model(), data, head="out")
    for batch in DataLoader(data, sampler=selector.sampler):
        model(**batch)
        assert len(selector.observe(batch["labels"])) == 1


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ([0, 1], "2 entries, but the batch has 8"),
        ([[0]] * 8, r"one integer for each sentence, got int64 \[8, 1\]"),
        ([0.5] * 8, "got float64"),
        ([-1] * 8, "holds -1, but the data set has 403"),
    ],
)
def test_bad_indices_are_named(indices, message):
    loop = Irregular()
    loop.model(**(batch := next(iter(loop.loader))))
    with pytest.raises(ValueError, match=message):
        loop.selector.observe(batch["labels"], indices=indices)


def test_indices_in_the_wrong_order_are_found_out():
    loop = Irregular(indices=True)
    with pytest.warns(UserWarning, match="indices= must hold each row's place"):
        for batch, indices in loop.loader:
            loop.model(**batch)
            loop.selector.observe(batch["labels"], indices=torch.tensor(indices).roll(1))


def test_a_loop_that_counts_steps_is_told_once_why_its_epochs_are_empty():
    loop = Irregular()
    with pytest.warns(UserWarning, match="max_train_steps.*selector.finished") as caught:
        for _ in range(15):
            loop.epoch()
    assert len(caught) == 1


@pytest.mark.slow
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(("steps", "skipped"), [(5, 5), (12, 12), (13, 13), (15, 2), (5, 99), (12, 0), (13, 0)])
def test_accelerates_resume_trains_on_what_an_unstopped_run_does(steps, skipped, drop_last, tmp_path):
    accelerate = pytest.importorskip("accelerate")

    def begun():
        accelerator, loop = accelerate.Accelerator(cpu=True), toy.Loop(epochs=4, loader={"drop_last": drop_last})
        _, _, loop.loader = accelerator.prepare(loop.model, loop.optimizer, loop.loader)
        accelerator.register_for_checkpointing(loop.selector, loop.schedule)
        return accelerator, loop

    whole, (accelerator, first) = begun()[1].run(), begun()
    first.run(steps)
    accelerator.save_state(tmp_path)
    accelerator, second = begun()
    accelerator.load_state(tmp_path)
    if skipped:
        usual, second.loader = second.loader, accelerator.skip_first_batches(second.loader, skipped)
        left = len(second.loader)
        second.epoch()
        assert len(second.weights) == left or skipped == steps == 13 - drop_last
        second.loader = usual
    second.run()
    assert sum(first.seen + second.seen, []) == sum(whole.seen, [])  # noqa: RUF017
    assert all(second.seen[bool(skipped) :])
    torch.testing.assert_close(second.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_skipping_without_the_selectors_state_is_warned_of():
    accelerate, loop = pytest.importorskip("accelerate"), Irregular()
    loop.loader = accelerate.skip_first_batches(loop.loader, 3)
    assert "register_for_checkpointing" in loop.run().warnings[0]
    assert loop.selections == regular()
