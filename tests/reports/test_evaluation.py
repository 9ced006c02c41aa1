import json

import datasets
import numpy as np
import pytest

import tabs
from tests import samples

PAIRS = samples.sentences(30)
GUESSES = [(words, [tag.replace("I-PER", "O") for tag in tags]) for words, tags in PAIRS]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["conlleval", "strict"])
def test_lists_corpora_and_files_score_as_the_command_does(tabs_command, tmp_path, mode):
    gold, guessed = samples.write_conll(tmp_path / "gold", PAIRS), samples.write_conll(tmp_path / "guessed", GUESSES)
    printed = json.loads(tabs_command("evaluate", "--gold", gold, "--pred", guessed, "--json", "--mode", mode).out)
    assert 0.5 < printed["f1"] < 1
    bare = [tags for _, tags in PAIRS]
    results = [{"tokens": words, "tags": tags, "confidences": [], "entities": []} for words, tags in GUESSES]
    for ours in (gold, tabs.read(gold), PAIRS, bare, datasets.Dataset.from_dict({"tags": bare})["tags"]):
        for theirs in (guessed, tabs.read(guessed), results, [tuple(tags) for _, tags in GUESSES]):
            assert tabs.evaluate(ours, theirs, mode) == printed


@pytest.mark.parametrize(
    ("gold", "note"),
    [
        ({"text": "in New York now", "label": [[3, 11, "LOC"], [7, 11, "PER"]]}, "overlaps a longer one, left out"),
        ({"tokens": ["in", "New", "York", "now"], "tags": ["O", "O", "LOC", "O"]}, "read as entities"),
    ],
)
def test_lists_and_files_give_the_same_notes(tabs_command, tmp_path, caplog, gold, note):
    guess = {"tokens": ["in", "New", "York", "now"], "tags": ["O"] * 4}
    scores = tabs.evaluate([gold], [guess])
    assert note in caplog.text
    for name, record in (("gold", gold), ("guess", guess)):
        (tmp_path / name).write_text(json.dumps(record))
    done = tabs_command("evaluate", "--gold", tmp_path / "gold", "--pred", tmp_path / "guess", "--json")
    assert note in done.err
    assert json.loads(done.out) == scores
    assert scores["f1"] == 0


@pytest.mark.parametrize(
    ("words", "tags", "f1"),
    [
        (["l", "'", "Es", "pagne"], ["O", "O", "B-X", "I-X"], 1),
        (["l'Espagne"], ["B-X"], 0),
        (["l", "'Espagne"], ["O", "B-X"], 0),
    ],
)
def test_entities_are_matched_by_their_characters(words, tags, f1):
    assert tabs.evaluate([{"text": "l'Espagne", "label": [[2, 9, "X"]]}], [(words, tags)])["f1"] == f1


@pytest.mark.parametrize(
    ("gold", "predicted", "f1", "accuracy"),
    [
        (["B-PER", "O"], ["O", "O"], 0, 0.5),
        (["S-PER", "O"], ["B-PER", "O"], 1, 1),
        (["B-PER", "I-PER"], ["I-PER", "I-PER"], 1, 0.5),
        (["O"] * 9 + ["PER"], ["O"] * 10, 0, 0.9),
        (["O", "O", "O", "PER"], ["PER", "PER", "O", "PER"], 2 / 3, 0.5),
        (["O", "O", "PER"], ["O", "O", "B-PER"], 1, 1),
        (["NN", "O"], ["O", "O"], 0.5, 0.5),
        ([np.int64(1), np.int64(2)], np.array([1, 1]), 0.5, 0.5),
    ],
)
def test_small_cases(gold, predicted, f1, accuracy):
    scores = tabs.evaluate([gold], [predicted])
    assert (scores["f1"], scores["accuracy"]) == (f1, accuracy)


@pytest.mark.parametrize(
    ("gold", "predicted", "message"),
    [
        ([["O", "O"]], [["O"]], "predicted:1: 1 tags, but gold:1 has 2"),
        ([["O"], ["O"]], [["O"]], "predicted has 1 sentences, but gold has 2"),
        ([["O"], []], [[], ["O"]], "predicted:1: 0 tags, but gold:1 has 1"),
        (["O", "B-PER"], ["O", "O"], "gold:1: expected .* got 'O'"),
        ([(["a"], ["O"])], [(["b"], ["O"])], "words differ"),
        ([["B-PER"]], [["NN"]], "gold has IOB2 tags, but predicted gives plain"),
        ([["B-X", "O"]], [["B-X", "[PAD]"]], r"'word 2' has the tag '\[PAD\]'"),
        ([], [], "gold: no sentences"),
    ],
)
def test_what_cannot_be_scored_is_named(gold, predicted, message):
    with pytest.raises(ValueError, match=message):
        tabs.evaluate(gold, predicted)
