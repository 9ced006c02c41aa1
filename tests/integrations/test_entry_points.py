"""`auto` is one rule: in `tabs train`, a plain loop, SelectiveTrainer and Lightning."""

from functools import partial

import pytest
import torch
import transformers
from torch.utils.data import DataLoader

import tabs
from tabs.benchmarks.trainer_script import encoded
from tabs.data.splits.division import Splits
from tabs.selection.policies.auto import RestingSampler
from tabs.training import loop
from tabs.training.recipe import recipe_from
from tabs.training.setup import set_up
from tests import samples

pytestmark = pytest.mark.slow
BATCH, EPOCHS, SEED = 8, 4, 3


def with_tabs_train(folder, corpus, model, rows, collate):
    options = {"model": folder, "lr": 1e-30, "batch_size": BATCH, "epochs": EPOCHS, "seed": SEED}
    return loop.run(set_up(Splits(corpus, corpus), recipe_from(options)))["saved"]


def with_selector(folder, corpus, model, rows, collate):
    selector = tabs.Selector(model, rows, epochs=EPOCHS, seed=SEED)
    while not selector.finished:
        for batch in DataLoader(rows, BATCH, sampler=selector.sampler, collate_fn=collate):
            loss = model(**batch).loss
            selector.observe(batch["labels"])
            loss.backward()
    return selector.saved._asdict()


def with_trainer(folder, corpus, model, rows, collate):
    model.classifier.requires_grad_(False)  # or it might be fitted anew
    options = {"per_device_train_batch_size": BATCH, "num_train_epochs": EPOCHS, "learning_rate": 0, "seed": SEED}
    arguments = transformers.TrainingArguments(
        f"{folder}-out", use_cpu=True, save_strategy="no", report_to=[], **options
    )
    trainer = tabs.SelectiveTrainer(model, arguments, collate, rows)
    trainer.train()
    return trainer.selector.saved._asdict()


def with_lightning(lightning, folder, corpus, model, rows, collate):
    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return self.model(**batch).loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0)

    module, callback = Module(), tabs.SelectionCallback(seed=SEED)
    module.model = model
    quiet = {"logger": False, "enable_checkpointing": False, "enable_model_summary": False, "accelerator": "cpu"}
    trainer = lightning.Trainer(max_epochs=EPOCHS, callbacks=[callback], **quiet)
    trainer.fit(module, DataLoader(rows, BATCH, shuffle=True, collate_fn=collate))
    return callback.selector.saved._asdict()


def test_on_the_same_features_all_four_choose_alike_and_report_alike(tmp_path, monkeypatch, collate):
    pytest.importorskip("accelerate")
    lightning, sentences = pytest.importorskip("lightning"), samples.sentences(150)
    base = samples.save_transformer(tmp_path / "base", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    corpus, folder = tabs.read(sentences + sentences[:10]), str(tmp_path / "trained")
    tabs.train(corpus, corpus, model=base, select="none", lr=0.01, batch_size=BATCH, epochs=2).save(folder)

    def noted(sampler, *given, choose=RestingSampler.choose):
        choices[-1].append((choice := choose(sampler, *given)).chosen.tolist())
        return choice

    choices, reports = [], []
    monkeypatch.setattr(RestingSampler, "choose", noted)
    for run in (with_tabs_train, with_selector, with_trainer, partial(with_lightning, lightning)):
        model = transformers.AutoModelForTokenClassification.from_pretrained(folder).train()
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        rows = encoded(tokenizer, list(corpus), list(model.config.id2label.values()))
        choices.append([])
        reports.append(run(folder, corpus, model, rows, collate))
    assert [found[-EPOCHS:] for found in choices] == [choices[0]] * 4
    assert reports == [reports[0]] * 4
    assert 10 < sum(choices[0][1]) < 150
