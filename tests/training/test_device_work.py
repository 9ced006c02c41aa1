"""What a step asks of an accelerator, counted on the meta device, where reading a value raises."""

import sys
from collections import Counter
from contextlib import nullcontext

import pytest
import torch
from torch.utils import _foreach_utils
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tabs.data.corpus import ReadOptions
from tabs.data.splits.division import read_splits
from tabs.encoder import fused, matmul
from tabs.models import hardware
from tabs.models.batch import pack
from tabs.selection import scorer
from tabs.selection.settings import SelectionSettings
from tabs.training import setup, step
from tabs.training.recipe import recipe_from
from tabs_kernels.vote import Votes
from tests import samples
from tests.encoder.twins import PACKED_FAMILIES
from tests.selection import toy

META = torch.device("meta")


class Work(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.copies = Counter(), 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        name = function.overloadpacket.__name__
        given, made = (
            [each for each in tree_leaves(part) if isinstance(each, torch.Tensor)] for part in (args, result)
        )
        if any(each.is_meta for each in given + made):
            self.copies += sum(each.is_cpu and each.dim() > 0 for each in given)
            self.operations[name] += not (function.is_view or "empty" in name or name == "_unsafe_view")
        return result


@pytest.fixture
def votes(monkeypatch):
    """The device of each vote. The Triton kernel is one launch, which this device cannot make."""

    def vote(features, *_, **__):
        devices.append(features.device)
        tokens, rows = (features.new_empty(features.shape[:count], dtype=torch.bool) for count in (2, 1))
        return Votes(tokens, tokens, tokens, rows, rows, rows)

    devices = []
    monkeypatch.setattr(scorer, "vote", vote)
    return devices


@pytest.fixture
def as_on_a_gpu(monkeypatch, votes):
    """bf16, and the fused Adam, attention and dropout, none of which torch chooses for this device."""

    def attention(queries, keys, values, mask, dropout, is_causal, scale):
        efficient = torch.ops.aten._scaled_dot_product_efficient_attention
        return efficient(queries, keys, values, mask, True, dropout, is_causal, scale=scale)[0]

    monkeypatch.setattr(hardware, "choose_device", lambda name: META)
    monkeypatch.setattr(step, "autocast", lambda *_: nullcontext())
    for module in (matmul, fused):
        monkeypatch.setattr(module, "autocast_type", lambda device: torch.bfloat16)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", attention)
    monkeypatch.setattr(
        torch.nn.functional, "dropout", lambda x, p, training, *_: torch.native_dropout(x, p, training)[0]
    )
    monkeypatch.setattr(_foreach_utils, "_get_foreach_kernels_supported_devices", lambda: ["meta"])
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda *_: None)


def work_of_a_step(folder, family, select, layers=2):
    model = samples.save_transformer(folder, family, layers=layers)
    splits = read_splits(samples.sentences(60), None, None, ReadOptions(), seed=0)
    training = setup.set_up(splits, recipe_from({"model": model, "select": select}))
    for module in training.tagger.modules():  # transformers' own `train` refuses this device
        module.training = True
    for _ in range(2):  # the first makes Adam's state
        with Work() as work:
            batch = pack(training.examples, range(32), META)
            step.step(training, batch)
    assert batch.subwords.numel()
    return work


@pytest.mark.parametrize("family", ["bert", *PACKED_FAMILIES])
@pytest.mark.parametrize("select", ["none", "auto", "infobatch"])
def test_a_step_makes_one_copy_to_the_device_and_never_waits_for_it(as_on_a_gpu, tmp_path, family, select):
    assert work_of_a_step(tmp_path, family, select).copies == 1


def test_a_step_of_twelve_bert_layers_is_under_600_operations_and_auto_adds_a_tenth(as_on_a_gpu, tmp_path):
    plain, auto = (work_of_a_step(tmp_path, "bert", select, layers=12).operations for select in ("none", "auto"))
    assert plain["addmm"] >= 4 * 12
    assert plain.total() < 600, dict(+plain)
    assert auto.total() - plain.total() <= 60, dict(auto - plain)


def test_the_default_votes_once_in_every_step(as_on_a_gpu, tmp_path, votes):
    work_of_a_step(tmp_path, "bert", SelectionSettings.select)
    assert votes == [META] * 2


def test_a_selector_never_waits_for_the_device_inside_an_epoch(votes):
    loop = toy.Loop(model=toy.Model().to(META))
    for batch in loop.loader:
        ids, labels = batch["ids"].to(META), batch["labels"].to(META)
        loss = loop.model(ids, labels)
        loop.selector.observe(labels)
        loss.backward()
    assert loop.selector.history[0].steps == len(votes) == 13
