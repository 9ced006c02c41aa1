"""The learning rate that each loop's steps really use."""

from contextlib import ExitStack

import pytest
import torch
from transformers import TrainingArguments

import tabs
from tabs.integrations.frameworks import lower_the_rate
from tests import samples
from tests.selection import toy

RATE = 0.02


class Noting(torch.optim.Adam):
    def __init__(self, parameters):
        super().__init__(parameters, RATE)
        self.rates = []

    def step(self, closure=None):
        self.rates.append(self.param_groups[0]["lr"])
        return super().step(closure)


def assert_rates_follow_the_shares(optimizer, history):
    shares = [record.sentences / history[0].sentences for record in history for _ in range(record.steps)]
    assert min(shares) < 0.9
    assert optimizer.rates == pytest.approx([RATE * share for share in shares])
    assert optimizer.param_groups[0]["lr"] == RATE


@pytest.mark.slow
def test_trainer(dataset, collate, tmp_path):
    pytest.importorskip("accelerate")
    options = {"per_device_train_batch_size": 8, "num_train_epochs": 10, "lr_scheduler_type": "constant"}
    settings = TrainingArguments(tmp_path, save_strategy="no", report_to=[], use_cpu=True, **options)
    optimizer = Noting((model := samples.small_transformer()).parameters())
    trainer = tabs.SelectiveTrainer(model, settings, collate, dataset, optimizers=(optimizer, None))
    trainer.train()
    assert_rates_follow_the_shares(optimizer, trainer.selector.history)
    optimizer.step()
    assert optimizer.rates[-1] == RATE


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_lightning(tmp_path, monkeypatch):
    pytest.importorskip("lightning")
    from tests.integrations import test_lightning as loops

    monkeypatch.setattr(loops.Module, "configure_optimizers", lambda module: Noting(module.parameters()))
    trainer, _, _ = loops.fit(tmp_path, max_epochs=20)
    assert_rates_follow_the_shares(trainer.optimizers[0], trainer.callbacks[0].selector.history)


def test_the_selectors_schedule():
    loop = toy.Loop(epochs=12)
    loop.run(steps=80)
    share = loop.selector.history[-1].sentences / len(loop.data)
    assert share < 0.9
    assert loop.schedule.get_last_lr() == [pytest.approx(0.1 * share * (1 - loop.selector.progress))]


def test_an_optimizer_without_a_rate_is_left_alone():
    loop, hooks = toy.Loop(), ExitStack()
    loop.optimizer.param_groups[0]["lr"] = None
    lower_the_rate(loop.optimizer, loop.selector, hooks)
    loop.optimizer.step()
    assert loop.optimizer.param_groups[0]["lr"] is None
