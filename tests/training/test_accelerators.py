"""What training does differently on an accelerator, as far as a CPU can show it."""

import json

import pytest
import torch
from safetensors.torch import load_file

from tabs.inference.rank import _confidences
from tabs.models import hardware
from tabs.models.bilstm import _Bidirectional
from tabs.models.tagger import Tagger
from tabs.selection import scorer
from tests import samples

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "flags", [[], ["--select", "paper", "--head", "crf"], ["--select", "random", "--keep", "0.5"]], ids=" ".join
)
def test_the_warm_up_changes_no_result(flags, tabs_command, data, bilstm, tmp_path, monkeypatch):
    def trained():
        done = tabs_command("train", *data, *bilstm, *flags, "--epochs", 2, "--out", tmp_path, "--overwrite")
        assert done.status == 0, done.err
        files = {path.name: load_file(path) for path in tmp_path.rglob("*.safetensors")}
        return {(file, name): value.numpy().tobytes() for file in files for name, value in files[file].items()}

    cold = trained()
    monkeypatch.setattr(hardware, "needs_warm_up", lambda device: True)
    assert trained() == cold


@pytest.mark.parametrize("select", ["scanless", "paper"])
def test_the_first_vote_is_off_the_clock(select, tabs_command, data, bilstm, tmp_path, monkeypatch):
    vote, clock = scorer.vote, [0.0]

    def slow_at_first(*arguments, **options):
        clock[0] = max(clock[0], 1000.0) + 0.001
        return vote(*arguments, **options)

    def seconds(warm):
        clock[0] = 0.0
        monkeypatch.setattr(hardware, "needs_warm_up", lambda device: warm)
        flags = ["--select", select, "--epochs", 2, "--clock", "cpu"]
        tabs_command("train", *data, *bilstm, *flags, "--out", tmp_path, "--overwrite")
        return json.loads((tmp_path / "metrics.json").read_text())["seconds"]["total"]

    monkeypatch.setattr(scorer, "vote", slow_at_first)
    monkeypatch.setattr("time.process_time", lambda: clock[0])
    assert seconds(warm=True) < 1 < 1000 <= seconds(warm=False)


def test_no_forward_pass_may_use_cudnns_attention(tabs_command, data, tmp_path, monkeypatch):
    forward, allowed = Tagger.forward, set()

    def watched(*arguments, **options):
        allowed.add(torch.backends.cuda.cudnn_sdp_enabled())
        return forward(*arguments, **options)

    monkeypatch.setattr(Tagger, "forward", watched)
    model = samples.save_transformer(tmp_path / "bert")
    assert tabs_command("train", *data, "--model", model, "--epochs", 1, "--out", tmp_path / "run").status == 0
    assert tabs_command("evaluate", "--model", tmp_path / "run", "--gold", data[1]).status == 0
    assert allowed == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_the_lstm_escapes_cudas_autocast():
    layer, seen = _Bidirectional(4, 4), []
    for lstm in layer.children():
        lstm.register_forward_pre_hook(lambda *_: seen.append(torch.is_autocast_enabled("cuda")))
    torch.set_autocast_enabled("cuda", True)
    try:
        layer(torch.zeros(1, 2, 4), torch.tensor([[1, 0]]))
        assert torch.is_autocast_enabled("cuda")
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert seen == [False, False]


def test_ranking_asks_no_float64_of_the_device():
    class OnApplesGpu(torch.Tensor):
        def double(self):
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    scores = torch.tensor([[[25.0, 0.0]], [[30.0, 0.0]]]).as_subclass(OnApplesGpu)
    (first,), (second,) = _confidences(scores).tolist()
    assert first < second < 1
