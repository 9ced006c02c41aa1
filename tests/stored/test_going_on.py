"""going-on-v4.safetensors is the checkpoint that version 4 wrote after the first epoch of `KEYWORDS`, in its folder."""

import shutil
from pathlib import Path
from unittest import mock

import pytest

import tabs
from tabs.training.folder import checkpoints
from tests import samples

SAMPLE = Path(__file__).with_name("going-on-v4.safetensors")
PAIRS = [
    ([*words, f"w{'aabbcdefgh'[at % 10] * (1 + at // 10)}"], [*tags, "O"])
    for at, (words, tags) in enumerate(samples.sentences(40))
]
KEYWORDS = {"train": PAIRS, "dev": PAIRS, "model": "crf", "out": "more", "epochs": 2, "batch_size": 1, "lr": 0.05}


@pytest.mark.slow
def test_a_bilstm_that_had_gained_words_resumes_with_each_words_vector(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLE.with_name("v4"), tmp_path / "stored"))
    Path("more/checkpoints").mkdir(parents=True)
    shutil.copy(SAMPLE, "more/checkpoints/00000001.safetensors")
    losses = []

    def watched(training, state, restore=checkpoints.restore):
        restore(training, state)
        losses.append(training.dev.evaluate().scores["loss"])

    with mock.patch.object(checkpoints, "restore", watched):
        first, _ = tabs.train(**KEYWORDS, resume=True).metrics["epochs"]
    assert losses == [pytest.approx(first["dev_loss"], rel=1e-4)]
