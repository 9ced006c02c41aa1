from functools import partial

import pytest

import tabs
from tests import samples

_TRAIN = samples.sentences(120)
_DEV = samples.unlike(_TRAIN, 40, 1)


@pytest.fixture
def small_run():
    """`tabs.train` with a small BiLSTM, unless the model is named."""

    def run(train=_TRAIN, dev=_DEV, **keywords):
        sizes = {} if "model" in keywords else {"embedding_size": 16, "hidden_size": 16, "layers": 1}
        defaults = {"batch_size": 16, "lr": 0.03, "epochs": 2, **sizes}
        return tabs.train(train, dev, **defaults | keywords)

    return run


@pytest.fixture
def encoder(tmp_path):
    """Saves a small encoder of two layers, whose classifier is for other tags."""
    return partial(samples.save_transformer, tmp_path / "base", labels=["a", "b"], layers=2)
