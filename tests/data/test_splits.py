"""No text that is scored is trained on."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabs.data.corpus import ReadOptions
from tabs.data.splits.division import read_splits
from tabs.data.splits.overlap import History
from tabs.data.text.cutting import Cut
from tests import samples


def numbered(numbers):
    return [(["Then", f"N{at}", "met", "an", "old", "friend", "."], ["O", "B-PER", *"OOOOO"]) for at in numbers]


def document(numbers):
    return tuple([value for pair in numbered(numbers) for value in pair[side]] for side in (0, 1))


def names(corpus):
    return [int(word[1:]) for item in corpus for word in item.tokens if word[0] in "Nn"]


def split(train, dev=None, test=None, seed=0, **keywords):
    return read_splits(train, dev, test, ReadOptions(), seed, **keywords)


def test_copies_of_a_held_out_sentence_are_not_trained_on():
    splits = split(numbered(range(100)) * 2)
    assert len(splits.dev) == len(set(names(splits.dev))) == splits.left_out == 10
    assert sorted(names(splits.train)) == sorted([*set(range(100)) - set(names(splits.dev))] * 2)
    assert "10 further copies" in splits.dev.findings.lines()[-1]


def test_named_splits_stay_whole_and_what_they_share_is_left_out():
    splits = split(numbered(range(50)), numbered(range(40, 60)), numbered([0, 1, 59, 70]))
    assert (names(splits.train), len(splits.dev), len(splits.test)) == (list(range(2, 40)), 20, 4)
    unseen = {"seen_in_training": {"dev": 0, "test": 0}, "training_scores": [], "overlap_unknown": False}
    assert splits.overlap() == {"left_out": 12, **unseen}
    assert splits.train.findings.lines()[0] == "10 of its sentences are also in dev, and are not trained on"
    assert splits.test.findings.lines() == ["1 of its sentences are also in dev"]


def test_a_folder_that_holds_the_dev_file_trains_on_the_rest(tmp_path):
    samples.write_conll(tmp_path / "train.txt", numbered(range(5)))
    dev = samples.write_conll(tmp_path / "dev.txt", numbered(range(5, 200)))
    assert names(split(tmp_path, dev).train) == list(range(5))


def test_case_tags_and_word_breaks_do_not_hide_a_copy():
    copy = (["THEN", "n3", "met an", "old", "friend."], ["O", "O", "O", "O", "B-PER"])
    assert names(split(numbered(range(5)), [copy]).train) == [0, 1, 2, 4]


@pytest.mark.parametrize("cut", [True, False])
@pytest.mark.parametrize("size", [2, 30])
def test_a_sentence_is_found_inside_a_document(size, cut):
    splits = split([document(range(size)), document([40, 41])], numbered([1]), cut=cut)
    assert (names(splits.train), splits.left_out) == ([0, *range(2, size), 40, 41], 1)
    assert cut or len(splits.train) == 2
    assert names(split(numbered(range(size + 2)), [document(range(size))], cut=cut).train) == [size, size + 1]


def in_columns(mark):
    def write(folder, documents):
        parts = (
            samples.write_conll(folder / "data", numbered(one)) and (folder / "data").read_text() for one in documents
        )
        (folder / "data").write_text("".join(f"{mark}\n{part}\n" for part in parts))

    return write


def in_files(folder, documents):
    for at, one in enumerate(documents):
        samples.write_conll(folder / f"{at}.txt", numbered(one))


def with_ids(folder, documents):
    records = [{"doc_id": one[0], "tokens": words, "tags": tags} for one in documents for words, tags in numbered(one)]
    (folder / "data").write_text("\n".join(map(json.dumps, records)))


def as_items(folder, documents):
    samples.write_conll(folder / "data", map(document, documents))


@pytest.mark.parametrize("write", [in_columns("-DOCSTART- O\n"), in_columns("# newdoc"), in_files, with_ids, as_items])
def test_whole_documents_are_held_out_though_all_share_a_sentence(tmp_path, write):
    write(tmp_path, [[*range(at, at + 20), 999] for at in range(0, 400, 20)])
    splits = split(tmp_path)
    held_out = set(names(splits.dev)) - {999}
    assert (len(held_out), len({name // 20 for name in held_out})) == (40, 2)
    assert not set(names(splits.dev)) & set(names(splits.train))
    assert set(names(splits.train)) - {999} == set(range(400)) - held_out


def test_a_few_repeated_documents_are_held_out_by_sentences():
    splits = split([document(range(at, at + 50)) for at in (0, 50)] * 10)
    assert len(splits.dev) == 10
    assert not set(names(splits.dev)) & set(names(splits.train))


@pytest.mark.parametrize("dev", [range(20), range(30)], ids=["the same", "more"])
def test_the_same_data_gives_a_training_score(dev):
    splits = split(numbered(range(20)), numbered(dev), numbered([0, 40]))
    assert names(splits.train) == list(range(1, 20))
    assert splits.overlap()["training_scores"] == ["dev"]


def test_a_few_repeated_sentences_are_all_trained_on():
    splits = split(numbered(range(3)) * 20)
    assert (len(splits.train), splits.overlap()["training_scores"]) == (60, ["dev"])


def test_going_on_keeps_the_dev_set_and_trains_on_most_new_data():
    first = split(numbered(range(600)))
    second = split(numbered(range(700)), seed=1, history=first.history)
    assert (names(second.dev)[:60], len(second.dev)) == (names(first.dev), 70)


def test_going_on_with_nothing_new_gives_a_training_score():
    first = split(numbered(range(50)), numbered([99]))
    second = split(numbered(range(50)), test=numbered([99]), history=first.history)
    assert (len(second.train), second.overlap()["training_scores"]) == (50, ["dev"])
    third = split(numbered(range(60, 70)), numbered(range(40, 60)), history=second.history)
    assert (third.seen, third.overlap()["training_scores"]) == ({"dev": 0.5}, ["dev"])


@given(st.lists(st.lists(st.lists(st.integers(0, 150), min_size=1, max_size=3), min_size=2, max_size=40), max_size=3))
def test_along_a_chain_of_runs_the_share_that_was_trained_on_is_known(runs):
    history, trained = History(), set()
    for seed, items in enumerate(runs):
        splits = split(list(map(document, items)), seed=seed, history=history)
        history, trained = splits.history, trained | set(names(Cut(splits.train.sentences).pieces))
        dev = names(splits.dev)
        assert splits.seen["dev"] == pytest.approx(sum(name in trained for name in dev) / len(dev))
        assert splits.seen["dev"] == 0 or "nothing can be held out" in splits.dev.findings.lines()[0]
