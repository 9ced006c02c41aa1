"""What a run says of the text that it scores on, and what it keeps of the text that it trained on."""

import json
import re
import shutil

import pytest

from tabs import migrations
from tabs.data.corpus import ReadOptions
from tabs.data.splits.division import read_splits
from tabs.migrations.splits import dividing_for
from tabs.models.records import HISTORY_FILE, load_history
from tests import samples

PAIRS = [([*words, f"w{at}"], [*tags, "O"]) for at, (words, tags) in enumerate(samples.sentences(200))]
UNKNOWN = "any overlap with what the starting model was trained on is unknown"


def dev_after(model, pairs):
    splits = read_splits(pairs, None, None, ReadOptions(), 7, history=load_history(str(model)))
    return {int(sentence.tokens[-1][1:]) for sentence in splits.dev}


@pytest.mark.parametrize("named", ["copy", "copy/model"])
def test_no_run_in_a_chain_scores_on_what_an_earlier_one_trained_on(small_run, tmp_path, named):
    small_run(PAIRS[:100], PAIRS[-5:], out=tmp_path / "first", epochs=1)
    small_run(PAIRS[100:150], PAIRS[-5:], model=tmp_path / "first", out=tmp_path / "second", epochs=1)
    shutil.copytree(tmp_path / "second", tmp_path / "copy")
    assert min(dev_after(tmp_path / named, PAIRS)) >= 150
    metrics = small_run(PAIRS, PAIRS[:9], model=tmp_path / named, epochs=1).metrics
    assert (metrics["training_scores"], metrics["overlap_unknown"]) == (["dev"], False)


@pytest.mark.slow
def test_without_its_run_a_models_overlap_is_unknown_and_stays_so(tabs_command, small_run, tmp_path):
    small_run(PAIRS[:100], None, epochs=1).save(tmp_path / "published")
    path = samples.write_conll(tmp_path / "data", PAIRS)
    for model, out in (("published", "second"), ("second", "third")):
        done = tabs_command(
            "train", "--train", path, "--model", tmp_path / model, "--out", tmp_path / out, "--epochs=1"
        )
        for text in (done.out, *((tmp_path / out / name).read_text() for name in ("report.html", "model/README.md"))):
            assert UNKNOWN in text
    flags = ["--model", tmp_path / "published", "--epochs", 1, "--seeds", 1, "--budgets", "0.01s"]
    assert UNKNOWN in tabs_command("compare", "--train", path, "--out", tmp_path / "study", *flags).out


@pytest.mark.slow
def test_the_overlap_is_unknown_for_a_tagger_from_elsewhere_but_not_for_a_bare_encoder(small_run, encoder, tmp_path):
    import transformers

    tagger = encoder()
    assert small_run(model=tagger, epochs=1).metrics["overlap_unknown"]
    for kind in (transformers.AutoModel, transformers.AutoTokenizer):
        kind.from_pretrained(tagger).save_pretrained(tmp_path / "bare")
    assert not small_run(model=tmp_path / "bare", epochs=1).metrics["overlap_unknown"]


def test_a_runs_records_are_not_taken_for_those_of_a_model_that_was_put_in_its_place(small_run, tmp_path):
    small_run(PAIRS[:100], None, out=tmp_path, epochs=1)
    shutil.rmtree(tmp_path / "model")
    small_run(PAIRS[100:], None, epochs=1).save(tmp_path / "model")
    metrics = small_run(PAIRS[150:], PAIRS[:50], model=tmp_path, epochs=1).metrics
    assert (metrics["seen_in_training"], metrics["overlap_unknown"]) == ({"dev": 0}, True)


def test_a_model_that_was_changed_on_purpose_keeps_its_history(small_run, tmp_path):
    small_run(PAIRS[:150], PAIRS[-5:], out=tmp_path, epochs=1)
    (tmp_path / "model/contents.json").unlink()
    assert min(dev_after(tmp_path, PAIRS)) >= 150


def test_a_model_without_a_history_is_known_by_its_margins_though_a_type_was_added(small_run, tmp_path):
    people = [(words, ["O" if "LOC" in tag else tag for tag in tags]) for words, tags in PAIRS]
    small_run(people[:150], people[-5:], out=tmp_path / "old", epochs=1)
    (tmp_path / "old" / HISTORY_FILE).unlink()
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
