"""A saved model gives the answers of `tabs predict` in a pipeline and in onnxruntime."""

import json
import re

import numpy as np
import pytest

import tabs
from tabs.data.corpus import Sentence
from tabs.models.tagger import Tagger
from tests import samples

pytestmark = pytest.mark.slow
TEXT = " ".join(f"Then {' '.join(words)}." for words, _ in samples.sentences(40, 2))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    base = samples.save_transformer(folder / "base", labels=["a", "b"])
    for head in ("softmax", "crf"):
        tabs.train(samples.sentences(200), model=base, out=folder / head, head=head, epochs=3, lr=0.01)
    tabs.train(samples.sentences(200), out=folder / "bilstm", head="crf", embedding_size=8, hidden_size=8, lr=0.03)
    return folder


@pytest.mark.parametrize("head", ["softmax", "crf"])
def test_the_cards_pipeline_call_agrees_with_predict(runs, head):
    card = (runs / head / "model/README.md").read_text()
    (block,) = (block for block in re.findall(r"```python\n(.*?)```", card, re.S) if "pipeline(" in block)
    names = {"FOLDER": str(runs / head / "model"), "TEXT": TEXT}
    exec(block.replace("\npipeline(", "\nfound = pipeline(").replace('"Some text to tag."', "TEXT"), names)
    wanted = tabs.load(runs / head).predict(TEXT)["entities"]
    assert len(wanted) > 40
    assert [tuple(one.values()) for one in names["found"]] == [
        (one["type"], one["confidence"], one["text"], one["start"], one["end"]) for one in wanted
    ]


def test_the_plain_pipeline_survives_a_long_text(runs):
    from transformers import pipeline

    assert json.loads((runs / "softmax/model/tokenizer_config.json").read_text())["model_max_length"] == 64
    assert pipeline("token-classification", str(runs / "softmax/model"), aggregation_strategy="first")(TEXT)


@pytest.mark.parametrize("name", ["crf", "bilstm"])
def test_an_exported_crf_decodes_as_predict_does(tabs_command, runs, tmp_path, name):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert tabs_command("export", runs / name, "--to", "onnx", "--out", tmp_path / "m.onnx").status == 0
    session, tagger = onnxruntime.InferenceSession(tmp_path / "m.onnx"), Tagger.load(str(runs / name))
    for words, _ in [*samples.sentences(10, 3), (["Eide", "York", "Eide"], [])]:
        (example,) = tagger.examples([Sentence(words, [])])
        ids = example.encoded.tokens[0].astype(np.int64).reshape(1, -1)
        mask = np.isin(np.arange(ids.shape[1]), example.encoded.first_tokens[0])[None]
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)} if name == "crf" else {"word_ids": ids}
        (tags,) = session.run(["tags"], inputs | {"word_mask": mask})
        assert (tags[~mask] == -100).all()
        assert [tagger.labels[tag] for tag in tags[mask]] == tabs.load(runs / name).predict([words])[0]["tags"]


@pytest.mark.parametrize("architecture", ["bert", "distilbert"])
def test_an_exported_file_takes_token_types_or_does_without(tabs_command, tmp_path, architecture):
    onnxruntime = pytest.importorskip("onnxruntime")
    folder = samples.save_transformer(tmp_path, architecture)
    assert tabs_command("export", folder, "--to", "onnx").status == 0
    session, student = onnxruntime.InferenceSession(tmp_path / "model.onnx"), Tagger.load(folder).student
    pairs = ["Ada met Bo", "saw"], ["in Oslo", "Lima"]
    encoded = student.tokenizer(*pairs, padding=True, return_token_type_ids=True, return_tensors="pt")
    assert encoded["token_type_ids"].any()
    for names in (list(encoded), ["input_ids", "attention_mask"]):
        (logits,) = session.run(None, {name: encoded[name].numpy() for name in names})
        used = [name for name in names if architecture == "bert" or name != "token_type_ids"]
        wanted = student.model(**{name: encoded[name] for name in used}).logits
        np.testing.assert_allclose(logits, wanted.detach(), atol=1e-5)
