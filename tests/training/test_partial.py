"""`--freeze` and `--lora`"""

import signal

import pytest
import torch
import transformers
from safetensors.torch import load_file

import tabs
from tabs.errors import InputError, Interrupted


def changes(base, out):
    before, after = load_file(f"{base}/model.safetensors"), load_file(out / "model" / "model.safetensors")
    assert before.keys() == after.keys()
    return {name: after[name] - before[name] for name in before if not name.startswith("classifier")}


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["bert", "distilbert", "modernbert"])
def test_freeze_leaves_the_embeddings_and_the_lowest_layers(small_run, encoder, tmp_path, architecture):
    base = encoder(architecture)
    small_run(model=base, freeze=1, lr=0.01, out=tmp_path / "run")
    for name, change in changes(base, tmp_path / "run").items():
        if not name.endswith(("key.bias", "k_lin.bias")):  # which attention cannot feel
            assert change.any() != ("embeddings" in name or ".0." in name), name


@pytest.mark.slow
def test_freeze_holds_the_relative_positions_that_feed_every_layer(small_run, encoder, tmp_path):
    base = encoder("deberta-v2", relative_attention=True, norm_rel_ebd="layer_norm", pos_att_type=["p2c", "c2p"])
    small_run(model=base, freeze=1, lr=0.01, out=tmp_path / "run", epochs=1)
    found = changes(base, tmp_path / "run")
    assert "deberta.encoder.rel_embeddings.weight" in found
    assert {".layer.1." in name for name, change in found.items() if change.any()} == {True}


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["bert", "modernbert"])
def test_lora_leaves_an_ordinary_model_that_differs_by_a_low_rank(small_run, encoder, tmp_path, architecture):
    pytest.importorskip("peft")
    base, out, text = encoder(architecture), tmp_path / "run", "the friend met Ada in Oslo"
    run = small_run(model=base, lora=2, lr=0.01, out=out, epochs=3)
    assert run.metrics["dev"]["loss"] == pytest.approx(run.metrics["epochs"][-1]["dev_loss"], rel=1e-3)
    for name, change in changes(base, out).items():
        if change.dim() == 2 and ".layer" in name:
            assert torch.linalg.matrix_rank(change, rtol=1e-2) in (1, 2), name
        elif not name.startswith("head."):
            assert not change.any(), name
    assert not list(out.glob("model/adapter*"))
    entities = transformers.pipeline("token-classification", str(out / "model"), aggregation_strategy="first")(text)
    assert [(entity["entity_group"], entity["start"]) for entity in entities] == [("PER", 15), ("LOC", 22)]
    assert tabs.load(out).predict(text)["tags"] == ["O", "O", "O", "B-PER", "O", "B-LOC"]


@pytest.mark.slow
def test_lora_above_frozen_layers_resumes_exactly(small_run, encoder, tmp_path):
    pytest.importorskip("peft")
    keywords = {"model": encoder(), "lora": 2, "freeze": 1, "lr": 0.01}
    with pytest.raises(Interrupted):
        small_run(out=tmp_path / "run", on_epoch=lambda _: signal.raise_signal(signal.SIGTERM), **keywords)
    resumed = small_run(out=tmp_path / "run", resume=True, **keywords)
    assert resumed.metrics["dev"] == small_run(**keywords).metrics["dev"]
    moved = [name for name, change in changes(keywords["model"], tmp_path / "run").items() if change.any()]
    assert moved
    assert all(".layer.1." in name for name in moved)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"freeze": 3}, "--freeze 3, but the model has only 2 layers"),
        ({"freeze": -1}, "freeze must be at least 0"),
        ({"lora": 0}, "lora must be a rank of at least 1"),
        ({"lora": 10**9}, "more than the model's width, 32"),
        ({"lora": 2, "freeze": 2}, "no linear layer to adapt"),
        ({"lora": 2, "model": "bilstm"}, "needs a transformers model"),
    ],
)
def test_what_cannot_be_done_is_named(small_run, encoder, keywords, message):
    pytest.importorskip("peft")
    with pytest.raises(InputError, match=message):
        small_run(**{"model": encoder()} | keywords)
