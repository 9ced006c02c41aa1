"""What a run says of the text that it scores on, and what its model keeps of the text that it trained on."""

import hashlib
import json
import re
import shutil

import pytest
import torch
from safetensors.torch import load_file

import tabs
from tabs import migrations
from tabs.data.corpus import ReadOptions
from tabs.data.resumed_splits import dividing_for
from tabs.data.splits import read_splits
from tabs.models.history import HISTORY_FILE, load_history
from tabs.models.initialization import start
from tabs.models.settings import BiLSTMSettings, ModelSettings
from tests import samples

PAIRS = [([*words, f"w{at}"], [*tags, "O"]) for at, (words, tags) in enumerate(samples.sentences(200))]
SECRET = ["patient", "Quillfeather", "contracted", "leptospirosis", "yesterday"], ["O", "B-PER", "O", "O", "O"]


def dev_after(model, pairs):
    splits = read_splits(pairs, None, None, ReadOptions(), 7, history=load_history(str(model)))
    return {int(sentence.tokens[-1][1:]) for sentence in splits.dev}


def test_no_run_in_a_chain_scores_on_what_an_earlier_one_trained_on(small_run, tmp_path):
    small_run(PAIRS[:100], PAIRS[-5:], epochs=1).save(tmp_path / "first")
    small_run(PAIRS[100:150], PAIRS[-5:], model=tmp_path / "first", out=tmp_path / "second", epochs=1)
    shutil.copytree(tmp_path / "second/model", tmp_path / "copy")
    assert min(dev_after(tmp_path / "copy", PAIRS)) >= 150
    assert small_run(PAIRS, PAIRS[:9], model=tmp_path / "copy", epochs=1).metrics["training_scores"] == ["dev"]


def test_a_model_without_a_history_is_known_by_its_margins_though_a_type_was_added(small_run, tmp_path):
    people = [(words, ["O" if "LOC" in tag else tag for tag in tags]) for words, tags in PAIRS]
    small_run(people[:150], people[-5:], out=tmp_path / "old", epochs=1)
    (tmp_path / "old/model" / HISTORY_FILE).unlink()
    small_run(PAIRS[150:160], PAIRS[-5:], model=tmp_path / "old", out=tmp_path / "new", epochs=1)
    assert min(dev_after(tmp_path / "old", PAIRS)) >= 150
    assert min(dev_after(tmp_path / "new", PAIRS)) >= 160


def test_a_run_that_replaced_its_starting_model_counts_as_finished(small_run, tmp_path):
    small_run(PAIRS[:100], None, out=tmp_path, epochs=1)
    again = {"train": PAIRS, "dev": None, "model": tmp_path, "out": tmp_path, "epochs": 1}
    assert small_run(**again, overwrite=True).metrics == small_run(**again, resume=True).metrics
    with pytest.raises(ValueError, match="other data"):
        small_run(**again | {"train": PAIRS[1:]}, resume=True)


def test_a_run_begun_with_overlapping_splits_keeps_them_and_says_what_its_score_is():
    begun_with = migrations.settings({"train_data": "", "dev_data": "", "test_data": None})
    splits = read_splits(PAIRS[:50] * 2, None, None, ReadOptions(), 0, dividing=dividing_for(begun_with))
    assert (len(splits.train), splits.overlap()["training_scores"]) == (90, ["dev"])


@pytest.mark.slow
@pytest.mark.parametrize("command", [["train"], ["compare", "--seeds", 1, "--budgets", "0.01s"]], ids=lambda c: c[0])
def test_a_training_score_is_called_so_everywhere(tabs_command, bilstm, tmp_path, command):
    path, out = samples.write_conll(tmp_path / "data", PAIRS[:32]), tmp_path / "out"
    command = [*command, "--train", path, "--dev", path, "--test", path, *bilstm, "--epochs", 1, "--out", out]
    done = tabs_command(*command)
    written = [file.read_text() for file in out.rglob("*") if file.suffix in (".html", ".md", ".csv")]
    assert len(written) == 2
    for text in (done.out, done.err, *written):
        assert re.search(r"training[ _](F1|f1|\d)", text)
        assert not re.search(r"(dev|(?<!on_)test)[ _](f1|score|\d)|held-out", text, re.IGNORECASE)
    (metrics, *_) = [*out.glob("metrics.json"), *out.glob("runs/*")]
    assert json.loads(metrics.read_text())["training_scores"] == ["dev", "test"]
    assert tabs_command(*command, *["--resume"] * (command[0] == "train")).status == 0


@pytest.mark.slow
def test_a_study_that_goes_on_from_a_run_scores_on_unseen_text(tabs_command, small_run, tmp_path):
    small_run(PAIRS[:150], PAIRS[-5:], out=tmp_path / "run", epochs=1)
    flags = [
        "--model",
        tmp_path / "run",
        "--out",
        tmp_path / "study",
        "--epochs",
        1,
        "--seeds",
        1,
        "--budgets",
        "0.01s",
    ]
    done = tabs_command("compare", "--train", samples.write_conll(tmp_path / "data", PAIRS * 2), *flags)
    assert "20 of the 400 training sentences are held out, of those that no earlier run trained on" in done.err
    assert "20 sentences were left out of training" in done.out


@pytest.mark.parametrize("student", ["bilstm", pytest.param("bert", marks=pytest.mark.slow)])
def test_no_file_of_a_model_holds_a_word_of_its_training_text(small_run, encoder, tmp_path, student):
    model = {"char_features": 4} if student == "bilstm" else {"model": encoder()}
    small_run([SECRET, *PAIRS[:32]], out=tmp_path / "run", head="crf", select="paper", epochs=1, **model)
    for path in (tmp_path / "run/model").iterdir():
        assert [word for word in SECRET[0] if word.lower().encode() in path.read_bytes().lower()] == [], path.name


def test_the_order_of_the_corpus_shows_neither_in_a_bilstms_words_nor_in_their_starting_vectors(tmp_path):
    settings = ModelSettings("bilstm", BiLSTMSettings(4, 4, 1))
    for name, pairs in (("forwards", [SECRET, *PAIRS]), ("backwards", [*PAIRS, (SECRET[0][::-1], SECRET[1][::-1])])):
        torch.manual_seed(0)
        start(settings, samples.LABELS, tabs.read(pairs).sentences).tagger.save(tmp_path / name)
    for file in ("bilstm.json", "model.safetensors"):
        assert (tmp_path / "forwards" / file).read_bytes() == (tmp_path / "backwards" / file).read_bytes()


def test_words_that_a_bilstm_gains_are_sorted_and_numbered_as_the_manual_says(small_run, tmp_path):
    small_run(out=tmp_path / "first", epochs=1)
    run = small_run([SECRET, *PAIRS[:32]], model=tmp_path / "first", out=tmp_path / "second", epochs=1)
    vocabulary = json.loads((tmp_path / "second/model/bilstm.json").read_text())["vocabulary"]
    hashes, common = vocabulary["word_hashes"], vocabulary["common"]
    assert hashes == sorted(hashes[:common]) + sorted(hashes[common:])
    rows = [3 + hashes.index(hashlib.sha256(word.encode()).hexdigest()[:16]) for word in SECRET[0]]
    student, saved = run._tagger.student, load_file(tmp_path / "second/model/model.safetensors")["words.weight"]
    assert torch.equal(saved[rows], student.words.weight[student.encode([SECRET[0]])[0].tokens[0][:, 0]].cpu())
