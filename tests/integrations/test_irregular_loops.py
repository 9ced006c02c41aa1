import random
import warnings
from functools import cache
from itertools import islice

import pytest
import torch
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from torch.utils.data import BatchSampler, DataLoader

import tabs
from tabs.integrations.indexed_batches import CollateWithIndices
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


def drops_the_easy(loop):
    """Under 40 easy ones are doubted. Three settled ones come back for every four doubted."""
    return all(len(selection) < 1.75 * 140 for selection in loop.selections)


@pytest.mark.slow
@pytest.mark.parametrize("items", ["ids", "tags", "opaque"])
@pytest.mark.parametrize("loader", [{}, {"drop_last": True}, {"num_workers": 1}], ids=str)
def test_a_regular_loop_drops_the_easy_and_says_once_if_it_counts(items, loader):
    loop = Irregular(items=items, loader=loader).run()
    assert ["are counted" in warning for warning in loop.warnings] == [True] * (items != "ids")
    assert keeps_the_hard(loop) and drops_the_easy(loop)


@pytest.mark.slow
@pytest.mark.parametrize("indices", [False, True])
@pytest.mark.parametrize("quirk", QUIRKS)
def test_rows_are_known_by_their_ids_and_only_what_was_never_seen_is_added(quirk, indices):
    loop = Irregular(quirk, indices=indices).run()
    assert len(loop.warnings) == (quirk == "second pass" and not indices)
    assert keeps_the_hard(loop)
    assert len(loop.selections[-1]) < 1.75 * 200 if quirk in LOSING else loop.selections == regular()


@pytest.mark.slow
@settings(max_examples=30, phases=[Phase.explicit, Phase.generate])
@example({"second pass"}, True, "ids", 50, 0)
@given(
    st.sets(st.sampled_from(QUIRKS), max_size=3),
    st.booleans(),
    st.sampled_from(["ids", "tags"]),
    st.integers(0, 50),
    st.integers(0, 9),
)
def test_no_loop_drops_a_hard_sentence(quirks, indices, items, at, seed):
    loop = Irregular(*quirks, indices=indices and items == "ids", items=items, at=at, seed=seed).run()
    assert keeps_the_hard(loop)
    if items == "ids" and quirks.isdisjoint({*LOSING, "second pass"}):
        assert (loop.warnings, loop.selections) == ([], Irregular(seed=seed).run().selections)


@pytest.mark.slow
@pytest.mark.parametrize("items", ["tags", "opaque"])
@pytest.mark.parametrize("quirk", ["continue", "drop", "sort", "swap"])
def test_a_count_that_is_off_is_found_out_by_the_labels(quirk, items):
    loop = Irregular(quirk, items=items).run()
    assert sum("cannot be counted" in warning and "indices=" in warning for warning in loop.warnings) == 1
    is_an_epoch_late = items == "opaque" and quirk in ("sort", "swap")
    assert all(selection >= HARD for selection in loop.selections[is_an_epoch_late:])


def first_selection(data, collate=padded):
    selector = tabs.Selector(model := Model(), data, head="out")
    for batch in DataLoader(data, BATCH, sampler=selector.sampler, collate_fn=collate):
        model(**batch)
        selector.observe(batch["labels"])
    selector.end_epoch()
    return set(selector.sampler)


def test_copies_share_a_verdict_and_a_doubt_about_one_counts_for_all():
    mended = [ITEMS[at] | {"labels": [word % 3 for word in ITEMS[at]["input_ids"]]} for at in sorted(HARD)]
    assert first_selection(ITEMS + mended) >= set(range(SENTENCES, SENTENCES + len(HARD)))
    assert len(first_selection(mended)) < len(HARD) / 2


def test_a_sentence_without_labels_is_not_settled():
    data = [item | {"labels": [-100] * len(item["labels"])} if at % 4 == 1 else item for at, item in enumerate(ITEMS)]
    assert first_selection(data) >= set(range(1, SENTENCES, 4))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("items_are_padded", [False, True])
def test_the_padding_is_no_part_of_a_row(side, items_are_padded):
    def filled(item, width):
        gap = width - len(item["labels"])
        parts = {"input_ids": (item["input_ids"], 0), "labels": (item["labels"], -100)}
        parts["attention_mask"] = [1] * len(item["labels"]), 0
        return {name: [v] * gap + row if side == "left" else row + [v] * gap for name, (row, v) in parts.items()}

    def collate(items):
        bare = [{"input_ids": [word for word in item["input_ids"] if word]} for item in items]
        labels = [[tag for tag in item["labels"] if tag >= 0] for item in items]
        rows = [filled(item | {"labels": own}, 12) for item, own in zip(bare, labels, strict=True)][::-1]
        return {name: torch.tensor([row[name] for row in rows]) for name in ("input_ids", "labels")}

    assert first_selection([filled(item, 20) for item in ITEMS] if items_are_padded else ITEMS, collate) == regular()[0]


def test_a_break_goes_on_where_it_stopped_and_says_so():
    loop = Irregular("break")
    with pytest.warns(UserWarning, match="after a `break`.*end_epoch") as caught:
        while not loop.selector.finished:
            loop.epoch()
    assert len(caught) == 1
    assert [record.sentences for record in loop.selector.history[1:4]] == list(map(len, regular()))


def test_a_lost_batch_stays_in_even_across_a_checkpoint():
    first, resumed = Irregular(), Irregular()
    lost = set(islice(first.selector.sampler, BATCH))
    for batch in islice(first.loader, 1, 9):
        first.model(**batch)
        first.selector.observe(batch["labels"])
    resumed.selector.load_state_dict(first.selector.state_dict())
    assert keeps_the_hard(resumed.run()) and drops_the_easy(resumed)
    assert resumed.selections[0] >= lost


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


def test_truncated_and_random_items_are_counted_and_reading_them_draws_from_no_stream(recwarn):
    warnings.simplefilter("always")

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
                selector.observe(batch["labels"])
            stream = random.getstate()
            selector.end_epoch()
            assert random.getstate() == stream
        assert selector.history[-1].sentences < 1.75 * 140
        assert ["are counted" in str(each.message) for each in recwarn] == [True]
        recwarn.clear()


@pytest.mark.slow
def test_a_scan_follows_rows_that_are_sorted_packed_or_repeated():
    def run(collate):
        return Irregular(collate_fn=collate, select="paper", teacher=tabs.TeacherSettings(teacher_lr=0.05)).run()

    plain = run(padded)
    assert len(plain.selections[-1]) < SENTENCES
    assert run(lambda items: padded(items[::-1])).selections == run(packed).selections == plain.selections
    assert run(lambda items: padded(items + items)).selections == plain.selections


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


def test_indices_override_what_the_rows_hold():
    loop = Irregular(indices=True)
    for batch, indices in loop.loader:
        loop.model(**batch)
        loop.selector.observe(batch["labels"], indices=[(index + 1) % SENTENCES for index in indices])
    loop.selector.end_epoch()
    assert {index + 1 for index in HARD} <= set(loop.selector.sampler)


def test_a_loop_that_counts_steps_is_told_once_why_its_epochs_are_empty():
    loop = Irregular()
    with pytest.warns(UserWarning, match="max_train_steps.*selector.finished") as caught:
        for _ in range(15):
            loop.epoch()
    assert len(caught) == 1


@pytest.mark.slow
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(
    ("steps", "skipped"), [(5, 0), (12, 0), (13, 0), (15, 0), (5, 5), (12, 12), (13, 13), (15, 2), (5, 99)]
)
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
        second.epoch()
        assert second.seen[0] == [] if skipped == steps == 13 - drop_last else second.seen[0]
        second.loader = usual
    second.run()
    assert all(second.seen[bool(skipped) :])
    assert sum(first.seen + second.seen, []) == sum(whole.seen, [])  # noqa: RUF017
    torch.testing.assert_close(second.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_a_batch_sampler_makes_up_for_skipped_batches_too():
    accelerator = pytest.importorskip("accelerate").Accelerator(cpu=True)
    first, resumed = toy.Loop("random"), toy.Loop("random")
    for loop in (first, resumed):
        batches = loop.selector.batch_sampler(lambda chosen: BatchSampler(chosen, 8, False))
        loop.loader = accelerator.prepare(DataLoader(loop.data, batch_sampler=batches))
    resumed.selector.load_state_dict(first.run(3).selector.state_dict())
    resumed.loader = accelerator.skip_first_batches(resumed.loader, 3)
    resumed.epoch()
    assert first.seen[0] + resumed.seen[0] == toy.Loop("random").run().seen[0]


def test_skipping_without_the_selectors_state_is_warned_of():
    accelerator, loop = pytest.importorskip("accelerate").Accelerator(cpu=True), Irregular()
    loop.loader = accelerator.skip_first_batches(accelerator.prepare(loop.loader), 3)
    assert "register_for_checkpointing" in loop.run().warnings[0]
    assert loop.selections == regular()


def test_skipping_batches_of_an_unprepared_loader_is_warned_of_and_their_sentences_stay_in():
    accelerate, first, resumed = pytest.importorskip("accelerate"), Irregular("break", at=2), Irregular()
    first.epoch()
    resumed.selector.load_state_dict(first.selector.state_dict())
    resumed.loader = accelerate.skip_first_batches(resumed.loader, 3)
    assert "leave out skip_first_batches" in resumed.run().warnings[0]
    assert keeps_the_hard(resumed)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loop_over_epochs_resumes_after_what_drop_last_drops(workers):
    options = {"epochs": 4, "loader": {"drop_last": True, "num_workers": workers}}
    first, resumed = toy.Loop("random", **options), toy.Loop("random", **options)
    for _ in range(1 + workers):
        first.epoch()
    resumed.selector.load_state_dict(first.selector.state_dict())
    for loop in (first, resumed):
        loop.epoch()
    assert resumed.seen[-1] == first.seen[-1] != []
