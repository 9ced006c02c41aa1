"""Documents go in whole and come out whole; in between they are sentences."""

import json
import logging

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tabs
from tabs.data import schemes
from tabs.data.corpus import ReadOptions, Sentence
from tabs.data.splits.division import read_splits
from tabs.data.text.cutting import LONGEST_TO_LEARN, LONGEST_WHOLE, Cut
from tabs.data.text.words import from_text
from tabs.training.recipe import recipe_from
from tabs.training.setup import set_up
from tests import samples

SMALL = {"embedding_size": 16, "hidden_size": 16, "layers": 1, "lr": 0.03, "batch_size": 16}
runs = st.tuples(st.sampled_from(["a", ".", "Dr.", "The"]), st.sampled_from(["O", "B-X", "I-X"]), st.integers(1, 40))


def documents(count, seed=0):
    made = []
    for at in range(count):
        pairs = [(["Then", *words, "."], ["O", *tags, "O"]) for words, tags in samples.sentences(20, seed + at)]
        made.append(tuple([value for pair in pairs for value in pair[side]] for side in (0, 1)))
    return made


@pytest.mark.slow
@settings(max_examples=50)
@given(st.lists(runs, min_size=1, max_size=20))
def test_no_entity_is_cut_and_the_pieces_join_again(parts):
    words, tags = ([part[side] for part in parts for _ in range(part[2])] for side in (0, 1))
    item = Sentence(words, schemes.spell(schemes.spans(tags), len(tags)))
    pieces = Cut([item]).pieces
    assert [word for piece in pieces for word in piece.tokens] == item.tokens
    assert [tag for piece in pieces for tag in piece.tags] == item.tags
    cut = Cut([item, item], to_tag=True)
    assert max(len(piece.tokens) for piece in cut.pieces) <= LONGEST_WHOLE
    assert cut.joined([piece.tokens for piece in cut.pieces], [piece.tags for piece in cut.pieces]) == [words] * 2


def test_text_is_cut_at_sentences_and_lines():
    lines = ["A title", "Dr. Eide met the old friend in Lima. It rained on all of them there.", "Sport and other news"]
    pieces = Cut([from_text("\n".join(lines * 2))], to_tag=True).pieces
    assert [piece.tokens[0] for piece in pieces] == ["A", "Dr.", "It", "Sport"] * 2


@pytest.mark.parametrize(
    ("middle", "starts"),
    [
        ("NEW YORK 2021-03-04", ["By", "NEW"]),
        ("LIMA, Peru (AP) —", ["By", "LIMA"]),
        ("OSLO, March 4 (Reuters) -", ["By", "OSLO"]),
        ("OBE (retired) says", ["By"]),
        ("OBE in 2021-03-04", ["By"]),
    ],
)
def test_a_dateline_is_cut_from_the_authors_name(middle, starts):
    pieces = Cut([from_text(f"By Ada Eide {middle} {'it rained ' * 16}")], to_tag=True).pieces
    assert [piece.tokens[0] for piece in pieces] == starts


def test_a_table_on_one_line_is_learnt_row_by_row_and_tagged_in_windows():
    words, tags = ["Schalke", "04", "II", "3", "1"] * 12, ["B-ORG", "I-ORG", "I-ORG", "O", "O"] * 12
    table = Sentence(words * 3, tags * 3)
    assert {tuple(piece.tokens) for piece in Cut([table]).pieces} == {tuple(words[:5])}
    assert len(Cut([table], to_tag=True).pieces) == 4


def test_one_enormous_document_is_cut_for_training_and_held_out_by_sentences():
    words, tags = ([value for pair in documents(10) for value in pair[side]] for side in (0, 1))
    metrics = tabs.train([(words, tags)], epochs=3, **SMALL).metrics
    assert metrics["training_sentences"] == 180
    assert metrics["dev"]["f1"] > 0.9


@pytest.mark.slow
def test_documents_train_as_their_sentences_do_and_every_command_keeps_them_whole(tabs_command, tmp_path):
    path, out = samples.write_conll(tmp_path / "documents", documents(20)), tmp_path / "run"
    metrics = tabs.train(path, documents(3, 50), out=out, epochs=2, **SMALL).metrics
    assert (metrics["training_sentences"] + metrics["left_out"], metrics["dev"]["f1"] > 0.9) == (400, True)
    assert tabs.train(path, path, epochs=1, cut=False, **SMALL).metrics["training_sentences"] == 20
    for command in ("predict", "audit", "rank"):
        listed = [json.loads(line) for line in tabs_command(command, out, path).out.splitlines()]
        listed.sort(key=lambda item: item.get("sentence", 0))
        assert [item["tokens"] for item in listed] == [words for words, _ in documents(20)]
        assert all(len(item.get("suggested") or item["tags"]) == len(item["tokens"]) for item in listed)
        assert all(item.get("seen_in_training", True) for item in listed)
    words = documents(1)[0][0]
    first = words[: words.index(".") + 1]
    whole, alone = tabs.load(out).predict([words, first])
    assert whole["confidences"][: len(first)] == pytest.approx(alone["confidences"], abs=1e-3)


def test_a_run_that_cannot_learn_says_so(caplog):
    sparse = [(["the", "old"] * 10 + ["Bo"], ["O"] * 20 + ["B-PER"])] * 20
    with caplog.at_level(logging.WARNING, "tabs"):
        tabs.train(sparse, sparse, epochs=2, **SMALL)
        assert "after 4 steps the model finds no entity" in caplog.text
        caplog.clear()
        tabs.train(samples.sentences(200), samples.sentences(20), epochs=10, **SMALL)
    assert "--epochs" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("tags", [["O", "B-PER"] * 15_000, ["B-PER"] + ["I-PER"] * 29_999], ids=["words", "one entity"])
@pytest.mark.parametrize("cut", [True, False])
def test_no_batch_is_padded_to_an_enormous_sentence(tags, cut):
    splits = read_splits(
        [(["Bo"] * 30_000, tags), *samples.sentences(30)], samples.sentences(9), None, ReadOptions(), 0
    )
    lengths = [len(example.labels) for example in set_up(splits, recipe_from({"model": "bilstm", "cut": cut})).examples]
    assert max(lengths) <= LONGEST_TO_LEARN < 30_000 < sum(lengths)
