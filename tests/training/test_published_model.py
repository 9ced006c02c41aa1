"""What a model that is fit to publish shows of its training text."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import tabs
from tabs.data.splits.overlap import tagged_key, text_key
from tabs.models.initialization import start
from tabs.models.settings import BiLSTMSettings, ModelSettings
from tabs.models.tagger import Tagger
from tests import samples
from tests.stored.write import COMMANDS

STORED = Path(__file__).parents[1] / "stored"
SECRET = ["patient", "Quillfeather", "contracted", "leptospirosis", "yesterday"], ["O", "B-PER", "O", "O", "O"]
PAIRS = [SECRET, *samples.sentences(32)]


def files_with_a_hash(folder, pairs):
    """Of a sentence, with or without its tags: as bytes in either order, as hex digits or as a number."""
    keys = [key for words, tags in pairs for key in (text_key(words), tagged_key(words, tags))]
    packed = [key.to_bytes(8, order, signed=True) for key in keys for order in ("little", "big")]
    forms = [*packed, *(each.hex().encode() for each in packed), *(str(key).encode() for key in keys)]
    files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    return sorted(str(path.relative_to(folder)) for path, data in files.items() if any(form in data for form in forms))


def begun(pairs, model="bilstm"):
    torch.manual_seed(0)
    settings = ModelSettings(model, BiLSTMSettings(4, 4, 1)) if model == "bilstm" else ModelSettings(model)
    return start(settings, samples.LABELS, tabs.read(pairs).sentences).tagger


@pytest.mark.parametrize("student", ["bilstm", pytest.param("bert", marks=pytest.mark.slow)])
def test_no_file_of_a_model_holds_a_sentences_hash_a_word_a_fingerprint_or_a_path(
    small_run, encoder, tmp_path, student
):
    model = {"char_features": 4} if student == "bilstm" else {"model": encoder()}
    data = samples.write_conll(tmp_path / "data", PAIRS)
    small_run(data, None, out=tmp_path / "first", head="crf", select="paper", epochs=1, **model)
    run = small_run(data, None, model=tmp_path / "first", out=tmp_path / "second", epochs=1)
    run.save(tmp_path / "saved")
    assert files_with_a_hash(tmp_path, PAIRS) == [
        f"{folder}/{name}.safetensors" for folder in ("first", "second") for name in ("history", "margins")
    ]
    fingerprints = [run.metrics["settings"][f"{name}_data"].split()[-1] for name in ("train", "dev", "undivided")]
    for path in [*tmp_path.glob("*/model/*"), *tmp_path.glob("saved/*")]:
        content = path.read_bytes().lower()
        assert [x for x in (*SECRET[0], *fingerprints, tmp_path.name) if x.lower().encode() in content] == [], path


@pytest.mark.slow
@pytest.mark.parametrize("student", ["bilstm", "bert"])
def test_an_onnx_file_holds_no_hash_and_no_path(tabs_command, small_run, encoder, tmp_path, student):
    pytest.importorskip("onnxruntime")
    small_run(PAIRS, out=tmp_path / "run", epochs=1, **{"model": encoder()} if student == "bert" else {})
    assert tabs_command("export", tmp_path / "run", "--to", "onnx").status == 0
    assert files_with_a_hash(tmp_path / "run/model", PAIRS) == []
    content = (tmp_path / "run/model/model.onnx").read_bytes()
    assert [path for path in (tmp_path.name, str(Path(tabs.__file__).parent)) if path.encode() in content] == []


@pytest.mark.slow
@pytest.mark.parametrize("release", ["v1", "v4"])
def test_an_earlier_model_loses_its_hashes_when_it_is_saved_again_or_trained_on(
    tabs_command, tmp_path, monkeypatch, release
):
    monkeypatch.chdir(shutil.copytree(STORED / release, tmp_path / "stored"))
    pairs = [(sentence.tokens, sentence.tags) for sentence in tabs.read("corpus.txt")]
    assert "margins.safetensors" in files_with_a_hash(Path("crf/model"), pairs)
    Tagger.load("crf").save(Path("saved"))
    assert tabs.load("saved").predict(Path("corpus.txt")) == tabs.load("crf").predict(Path("corpus.txt"))
    assert tabs.train(PAIRS, "corpus.txt", model="crf", out="more", epochs=1).metrics["training_scores"] == ["dev"]
    assert tabs_command(*COMMANDS["crf"].split(), "--out", "crf", "--overwrite").status == 0
    for folder in map(Path, ("saved", "more/model", "crf/model")):
        assert files_with_a_hash(folder, pairs) == []
        vocabulary = json.loads((folder / "bilstm.json").read_text())["vocabulary"]
        assert list(vocabulary) == ["word_hashes", "characters"]
        assert vocabulary["word_hashes"] == sorted(vocabulary["word_hashes"])


@pytest.mark.parametrize("goes_on", [False, True])
def test_neither_the_order_nor_the_counts_of_a_bilstms_words_show_in_its_files_before_training(tmp_path, goes_on):
    begun(PAIRS[1:]).save(tmp_path / "first")
    backwards = SECRET[0][::-1], SECRET[1][::-1]
    for name, pairs in (("once", PAIRS), ("often", [*PAIRS[:0:-1], *[backwards] * 3])):
        begun(pairs, str(tmp_path / "first") if goes_on else "bilstm").save(tmp_path / name)
    for file in ("bilstm.json", "model.safetensors"):
        assert (tmp_path / "once" / file).read_bytes() == (tmp_path / "often" / file).read_bytes()


def test_a_bilstm_that_reads_no_characters_lists_none(tmp_path):
    begun(PAIRS).save(tmp_path)
    assert json.loads((tmp_path / "bilstm.json").read_text())["vocabulary"]["characters"] == []


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_word_that_came_once_still_stands_in_for_the_unknown_one(tmp_path, goes_on):
    pairs = [SECRET, (["twice", "twice"], ["O", "O"])]
    begun(pairs).save(tmp_path)
    student = begun(pairs, str(tmp_path) if goes_on else "bilstm").student.train()
    ids = torch.tensor(student.encode([["Quillfeather", "twice"]])[0].tokens[0][:, 0]).repeat(200, 1)
    read = []
    student.words.register_forward_pre_hook(lambda _, inputs: read.extend(inputs))
    student.features(ids)
    once, twice = (read[0] != ids).float().mean(dim=0).tolist()
    assert (0.35 < once < 0.65, twice) == (True, 0)


def test_words_that_a_bilstm_gains_are_sorted_and_numbered_as_the_manual_says(small_run, tmp_path):
    small_run(out=tmp_path / "first", epochs=1)
    run = small_run(PAIRS, model=tmp_path / "first", out=tmp_path / "second", epochs=1)
    hashes = json.loads((tmp_path / "second/model/bilstm.json").read_text())["vocabulary"]["word_hashes"]
    assert hashes == sorted(hashes)
    rows = [3 + hashes.index(hashlib.sha256(word.encode()).hexdigest()[:16]) for word in SECRET[0]]
    student, saved = run._tagger.student, load_file(tmp_path / "second/model/model.safetensors")["words.weight"]
    assert torch.equal(saved[rows], student.words.weight[student.encode([SECRET[0]])[0].tokens[0][:, 0]].cpu())
