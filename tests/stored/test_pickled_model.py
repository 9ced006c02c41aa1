"""sped-up-v4.pt is `torch.save(tabs.speed_up(plain_model(layers=1)))` after one step, as version 4 wrote it."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

import tabs
from tests.encoder.twins import assert_alike, batch, plain_model

SAMPLE = Path(__file__).with_name("sped-up-v4.pt")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(transformers.__version__ < "5", reason="it holds the modules of transformers 5"),
]


def test_it_opens_as_a_plain_model_and_can_be_sped_up_again():
    loaded, plain = torch.load(SAMPLE, weights_only=False), plain_model(layers=1)
    plain.load_state_dict(loaded.state_dict())
    assert inspect.signature(loaded.forward) == inspect.signature(plain.forward)
    assert_alike(plain, loaded, batch())
    tabs.speed_up(loaded)
    for seed in range(2):
        assert_alike(plain, loaded, batch(seed))
    assert tabs.savings(loaded).trained_tokens == 120 + 54


def test_it_opens_before_tabs_is_imported():
    script = "import sys, torch; print(type(torch.load(sys.argv[1], weights_only=False)).__name__)"
    found = subprocess.check_output([sys.executable, "-c", script, SAMPLE], cwd=Path(__file__).parents[2])
    assert found == b"BertForTokenClassification\n"
