"""Fixtures that run the command line in this process."""

from typing import NamedTuple

import pytest

from tests import samples


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def tabs_command(capsys):
    from tabs.cli import main  # `make gpu-check` loads this file without the command line's dependencies

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def data(tmp_path):
    """The flags that name a training and a dev file."""
    pairs = samples.sentences(200, 200)
    train = samples.write_conll(tmp_path / "train", pairs)
    return ["--train", train, "--dev", samples.write_conll(tmp_path / "dev", samples.unlike(pairs, 40, 40))]


@pytest.fixture
def bilstm():
    return [
        "--model",
        "bilstm",
        "--embedding-size",
        16,
        "--hidden-size",
        16,
        "--layers",
        1,
        "--batch-size",
        16,
        "--lr",
        0.03,
    ]
