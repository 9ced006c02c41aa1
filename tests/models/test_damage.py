"""A damaged model never predicts, whichever release saved it. One with odd labels is no damaged one."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import tabs
from tabs.errors import InputError
from tabs.models.initialization import start
from tabs.models.settings import ModelSettings
from tabs.models.tagger import Tagger
from tests import samples

STORED = Path(__file__).parents[1] / "stored"


def edited(name, change):
    def edit(model):
        content = json.loads((model / name).read_text())
        change(content)
        (model / name).write_text(json.dumps(content))

    return edit


def zeroed(first, last):
    def edit(model):
        data = bytearray((model / "model.safetensors").read_bytes())
        data[first:last] = bytes(len(data[first:last]))
        (model / "model.safetensors").write_bytes(data)

    return edit


def not_a_number(model):
    weights = {name: value.clone() for name, value in load_file(model / "model.safetensors").items()}
    weights["classifier.weight"][0, 0] = torch.nan
    save_file(weights, model / "model.safetensors", {"format": "pt"})


DAMAGE = {
    "a label more": ("bert", edited("config.json", lambda config: config["id2label"].update({"5": "B-ORG"}))),
    "a label less": ("bert", edited("config.json", lambda config: config["id2label"].pop("4"))),
    "a gap in the labels": ("bert", edited("config.json", lambda config: config["id2label"].pop("1"))),
    "NaN": ("bert", not_a_number),
    "a BiLSTM's label less": ("crf", edited("bilstm.json", lambda config: config["labels"].pop())),
    "no head": ("crf", lambda model: (model / "head.safetensors").unlink()),
    "another head": ("crf", lambda model: shutil.copy(model / "../../autoregressive/model/head.safetensors", model)),
    "zeros": ("crf", zeroed(-1024, -512)),
}


@pytest.fixture
def model(tmp_path):
    def copied(name, is_listed):
        folder = shutil.copytree(STORED / "v1", tmp_path / "runs") / name / "model"
        if is_listed:
            Tagger.load(str(folder)).save(folder.with_name("listed"))
        return folder.with_name("listed") if is_listed else folder

    return copied


@pytest.mark.slow
@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_refused(model, damage, is_listed):
    name, edit = DAMAGE[damage]
    folder = model(name, is_listed)
    assert tabs.load(folder).predict("saw Ada")["tags"] == ["O", "B-PER"]
    edit(folder)
    with pytest.raises(InputError, match="a damaged model"):
        tabs.load(folder)
    with pytest.raises(InputError, match="a damaged model"):
        start(ModelSettings(str(folder)), samples.LABELS, [])


@pytest.mark.parametrize("edit", [zeroed(-2, -1), edited("bilstm.json", lambda config: config["labels"].reverse())])
def test_the_list_of_contents_shows_small_changes_and_may_be_deleted(model, edit):
    folder = model("crf", True)
    edit(folder)
    with pytest.raises(InputError, match=r"on purpose, delete contents\.json"):
        tabs.load(folder)
    (folder / "contents.json").unlink()
    assert len(tabs.load(folder).predict("saw Ada")["tags"]) == 2


def test_a_transformer_that_was_copied_without_its_head_is_refused(tmp_path):
    tagger = start(ModelSettings(samples.save_transformer(tmp_path / "base"), head="crf"), samples.LABELS, []).tagger
    tagger.save(tmp_path / "crf")
    for name in ("head.safetensors", "contents.json"):
        (tmp_path / "crf" / name).unlink()
    with pytest.raises(InputError, match="trained with the crf head"):
        tabs.load(tmp_path / "crf")


@pytest.mark.parametrize(
    ("biases", "tag"), [([9, 0, 0, 0, 0], "O"), ([0, 5, 5, 5.5, 0], "O"), ([0, 5, 5, 6, 0], "B-PER")]
)
def test_labels_for_padding_and_for_outside_are_no_entities(tmp_path, biases, tag):
    network = samples.small_transformer(labels=["[PAD]", "B-O", "I-O", "B-PER", "I-PER"])
    network.classifier.weight.data *= 1e-3
    network.classifier.bias.data = torch.tensor(biases, dtype=torch.float)
    network.save_pretrained(tmp_path)
    samples.word_piece_tokenizer().save_pretrained(tmp_path)
    predictor = tabs.load(tmp_path)
    result = predictor.predict("Ada")
    assert (predictor.labels, result["tags"], len(result["entities"])) == (["O", "B-PER", "I-PER"], [tag], tag != "O")
    going_on = start(ModelSettings(str(tmp_path)), ["O", "B-PER"], [])
    assert going_on.classifier_is_trained
    assert going_on.tagger.student.classifier.bias.tolist() == [biases[1], *biases[3:]]
