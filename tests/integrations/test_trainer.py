import dataclasses
from collections import Counter

import pytest
import torch
import transformers
from transformers import DataCollatorWithFlattening, EarlyStoppingCallback, Trainer, TrainerCallback, TrainingArguments

import tabs
from tabs.integrations import trainer as trainer_module
from tabs.models.hardware import total_norm
from tests import samples

pytest.importorskip("accelerate")
pytestmark = pytest.mark.filterwarnings("error:tabs. (?!select=)")
FIELDS = {field.name for field in dataclasses.fields(TrainingArguments)}
BY_LENGTH = {"group_by_length": True} if "group_by_length" in FIELDS else {"train_sampling_strategy": "group_by_length"}


@pytest.fixture
def make(dataset, collate, tmp_path):
    def make(kind=tabs.SelectiveTrainer, *, arguments=(), out="out", model=None, **options):
        defaults = {
            "num_train_epochs": 6,
            "per_device_train_batch_size": 8,
            "learning_rate": 0.02,
            "save_strategy": "no",
        }
        defaults |= {"report_to": [], "use_cpu": True, "logging_steps": 1, "disable_tqdm": True}
        settings = TrainingArguments(str(tmp_path / out), **defaults | dict(arguments))
        options = {"train_dataset": dataset, "eval_dataset": dataset, "data_collator": collate} | options
        return kind(model or samples.small_transformer(), settings, **options)

    return make


def sizes(trainer):
    return [record.sentences for record in trainer.selector.history]


def rows_trained_on(trainer):
    """By epoch, counted at the model and not by the selector."""
    seen, epochs = Counter(), []

    class Epochs(TrainerCallback):
        def on_epoch_begin(self, *_, **__):
            epochs.append(len(epochs))

    trainer.add_callback(Epochs())

    def count(layer, _, logits):
        if layer.training:  # the head is fitted first
            seen[epochs[-1]] += len(logits)

    trainer.model.classifier.register_forward_hook(count)
    return seen


def same_weights(first, second):
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
def test_none_gives_trainers_own_result(make):
    theirs = make(Trainer, arguments={"num_train_epochs": 2})
    theirs.train()
    ours = make(select="none", arguments={"num_train_epochs": 2})
    seen = rows_trained_on(ours)
    ours.train()
    same_weights(ours, theirs)
    assert sizes(ours) == list(seen.values()) == [100, 100]


@pytest.mark.slow
@pytest.mark.parametrize("largest", [0.05, 1000])
def test_clipping_and_weight_decay_give_trainers_own_weights_and_norms(make, dataset, largest, monkeypatch):
    """With one batch and no dropout, the first epoch is the same in any order."""
    norms, trainers = [], []
    monkeypatch.setattr(trainer_module, "total_norm", lambda given: norms.append(total_norm(given)) or norms[-1])
    arguments = {"num_train_epochs": 1, "max_grad_norm": largest, "weight_decay": 0.1, "adam_epsilon": 1e-3}
    for kind, options in ((Trainer, {}), (tabs.SelectiveTrainer, {"select": "scanless"})):
        model = samples.small_transformer(hidden_dropout_prob=0, attention_probs_dropout_prob=0)
        model.classifier.requires_grad_(False)  # or it would be fitted first
        trainers.append(make(kind, model=model, arguments=arguments, train_dataset=dataset.select(range(8)), **options))
        trainers[-1].train()
    theirs, ours = trainers
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict())
    assert ours.state.log_history[0]["grad_norm"] == pytest.approx(theirs.state.log_history[0]["grad_norm"], rel=1e-5)
    assert [0.05 < norm < 1000 for norm in norms] == [True] * hasattr(Trainer, "_clip_grad_norm")


@pytest.mark.slow
def test_the_history_counts_the_rows_that_reached_the_model(make):
    trainer = make()
    seen = rows_trained_on(trainer)
    trainer.train()
    assert sizes(trainer) == list(seen.values())
    assert len(set(seen.values())) > 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"gradient_accumulation_steps": 3},
        {"lr_scheduler_type": "cosine", "warmup_steps": 3},
        {"dataloader_num_workers": 2},
        BY_LENGTH,
    ],
    ids=lambda arguments: "-".join(arguments),
)
def test_epochs_shrink_and_the_schedule_bar_and_logs_follow(make, arguments, capsys):
    trainer = make(arguments=arguments | {"disable_tqdm": False})
    trainer.train()
    steps = sum(-(-size // (8 * trainer.args.gradient_accumulation_steps)) for size in sizes(trainer))
    assert len(sizes(trainer)) == 6
    assert sizes(trainer)[0] == 100 > sizes(trainer)[-1] >= 8
    assert [record.steps for record in trainer.selector.history] == [-(-size // 8) for size in sizes(trainer)]
    assert (trainer.state.global_step, trainer.state.max_steps, trainer.state.epoch) == (steps, steps, 6)
    assert trainer.lr_scheduler.get_last_lr()[0] == pytest.approx(0, abs=1e-9)
    assert f" {steps}/{steps} " in capsys.readouterr().err
    assert {log["selection/sentences"] for log in trainer.state.log_history} == set(sizes(trainer))


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [{"num_train_epochs": 2.5}, {"max_steps": 33}])
def test_a_ceiling_inside_an_epoch(make, arguments):
    trainer = make(arguments=arguments, select="random")
    trainer.train()
    assert [record.steps for record in trainer.selector.history] == [7, 7, 4]


@pytest.mark.slow
def test_an_empty_selection_ends_with_a_checkpoint(make, tmp_path):
    teacher = tabs.TeacherSettings(teacher_lr=0.02, initial_rho=-20)
    clean = make().train_dataset.filter(lambda row: row["id"] % 10)
    arguments = {"num_train_epochs": 40, "save_strategy": "steps"}
    trainer = make(select="paper", selector_options={"teacher": teacher}, train_dataset=clean, arguments=arguments)
    trainer.train()
    assert len(sizes(trainer)) < 40
    assert (tmp_path / "out" / f"checkpoint-{trainer.state.global_step}" / "selector.safetensors").is_file()


@pytest.mark.slow
def test_evaluation_early_stopping_and_the_best_model(make):
    scores, weights = iter([1, 3, 2, 2, 9, 9]), []

    def metrics(_):
        weights.append(trainer.model.classifier.weight.clone())
        return {"score": next(scores)}

    arguments = {
        "eval_strategy": "epoch",
        "save_strategy": "epoch",
        "load_best_model_at_end": True,
        "metric_for_best_model": "score",
    }
    trainer = make(arguments=arguments, compute_metrics=metrics, callbacks=[EarlyStoppingCallback(2)])
    trainer.train()
    assert len(weights) == len(sizes(trainer)) == 4
    assert torch.equal(trainer.model.classifier.weight, weights[1])


@pytest.mark.slow
@pytest.mark.parametrize("select", ["auto", "paper"])
@pytest.mark.parametrize(("accumulation", "step"), [(1, 13), (1, 29), (2, 16)])
def test_a_resumed_run_equals_one_never_stopped(make, select, accumulation, step):
    class Stop(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == step:
                control.should_save = control.should_training_stop = True

    teacher = tabs.TeacherSettings(teacher_lr=0.002)
    options = {
        "select": select,
        "selector_options": {"teacher": teacher},
        "arguments": {"gradient_accumulation_steps": accumulation},
    }
    whole = make(**options)
    whole.train()
    make(**options, callbacks=[Stop()]).train()
    resumed = make(**options)
    resumed.train(resume_from_checkpoint=True)
    assert sizes(resumed) == sizes(whole)
    assert min(sizes(whole)) < 100
    same_weights(resumed, whole)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", samples.ARCHITECTURES)
def test_the_teacher_reads_the_input_of_each_architectures_head(make, architecture, monkeypatch):
    from tabs.selection import scorer

    trainer, gaps = make(model=samples.small_transformer(architecture), arguments={"num_train_epochs": 1}), []
    logits, vote = [], scorer.vote
    trainer.model.register_forward_hook(lambda model, given, output: logits.append(output.logits))

    def checked_vote(features, mu, *arguments, **options):
        gaps.append(float((features @ mu.T + options["bias_mu"] - logits[-1].detach()).abs().max()))
        return vote(features, mu, *arguments, **options)

    monkeypatch.setattr(scorer, "vote", checked_vote)
    trainer.train()
    assert len(gaps) == 13
    assert max(gaps) < 1e-4


@pytest.mark.slow
def test_misuse_says_what_to_do(make, dataset):
    with pytest.raises(ValueError, match="can only be iterated"):
        make(train_dataset=dataset.to_iterable_dataset(), arguments={"max_steps": 5})
    with pytest.raises(ValueError, match="weighs each sentence's loss"):
        make(select="topk")
    make(arguments={"num_train_epochs": 1, "save_strategy": "epoch"}).train()
    with pytest.raises(ValueError, match="sentences = 100, but this run has 50"):
        make(train_dataset=dataset.select(range(50))).train(resume_from_checkpoint=True)


def frozen_selection(make, arguments=(), **options):
    """Nothing is learnt after the first run, so every loop should choose the same."""
    model = samples.small_transformer(positions=256, layers=0, hidden_dropout_prob=0)
    make(Trainer, model=model, arguments={"num_train_epochs": 3, "learning_rate": 0.1}).train()
    model.classifier.requires_grad_(False).weight.data *= 4  # sure enough for a teacher that has seen few steps
    trainer = make(model=model, arguments={"num_train_epochs": 2, "learning_rate": 0} | dict(arguments), **options)
    trainer.train()
    assert sizes(trainer)[1] < 80
    return sizes(trainer), trainer.selector.state_dict()["policy"]["settled"].tolist()


@pytest.mark.slow
def test_sorted_flattened_and_unordered_batches_select_as_padded_ones(make, collate):
    def by_length(items):
        return collate(sorted(items, key=lambda item: len(item["labels"])))

    usual = frozen_selection(make)
    assert frozen_selection(make, data_collator=by_length) == usual
    assert frozen_selection(make, data_collator=DataCollatorWithFlattening()) == usual
    if "dataloader_in_order" in FIELDS:
        _, settled = frozen_selection(make, {"dataloader_in_order": False, "dataloader_num_workers": 2})
        assert not any(settled[::10])


@pytest.mark.slow
@pytest.mark.parametrize("select", ["none", "random"])
@pytest.mark.parametrize("flatten", [False, True])
def test_the_history_and_the_speed_count_what_was_trained_on(make, collate, select, flatten):
    arguments = {"max_steps": 18, "dataloader_drop_last": True}
    model, collate = samples.small_transformer(positions=256), DataCollatorWithFlattening() if flatten else collate
    trainer = make(model=model, select=select, arguments=arguments, data_collator=collate)
    metrics, wanted = trainer.train().metrics, [12, 6] if select == "none" else [6, 3]
    assert [(record.steps, record.sentences) for record in trainer.selector.history] == [(n, 8 * n) for n in wanted]
    assert all(record.seconds > 0 for record in trainer.selector.history)
    assert metrics["train_samples_per_second"] * metrics["train_runtime"] == pytest.approx(8 * sum(wanted), rel=0.01)


@pytest.mark.slow
def test_a_checkpoint_before_what_drop_last_drops_resumes_with_the_next_epoch(make, tmp_path):
    arguments = {"dataloader_drop_last": True, "save_strategy": "steps", "save_steps": 12, "num_train_epochs": 3}
    whole, resumed = make(arguments=arguments), make(arguments=arguments, out="resumed")
    whole.train()
    resumed.train(resume_from_checkpoint=str(tmp_path / "out" / "checkpoint-12"))
    assert sizes(resumed) == sizes(whole)
    same_weights(resumed, whole)


@pytest.mark.slow
def test_sampling_arguments_that_do_nothing_are_warned_of(make):
    once = {"num_train_epochs": 1, "save_strategy": "epoch"}
    make(arguments=once).train()
    with pytest.warns(UserWarning, match="ignore_data_skip does nothing"):
        make(arguments=once | {"ignore_data_skip": True}).train(resume_from_checkpoint=True)
    if hasattr(transformers.trainer_pt_utils, "BatchRebalanceSampler"):
        with pytest.warns(UserWarning, match="BatchRebalanceSampler.*batch_rebalance"):
            make(arguments=once | {"train_sampling_strategy": "batch_rebalance"}).train()


@pytest.mark.slow
@pytest.mark.parametrize("head", [None, "classifier"])
def test_lora_trains_with_selection(make, head):
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(samples.small_transformer(), peft.LoraConfig(task_type="TOKEN_CLS"))
    arguments = {"learning_rate": 0.05, "num_train_epochs": 12}
    trainer = make(model=model, selector_options={"head": head}, arguments=arguments)
    trainer.train()
    assert trainer.selector._selection.scorer.setup.classifier.weight.requires_grad
    assert trainer.selector.history[-1].revisited > 0  # so the teacher, on the head that learns, has settled some


def test_a_release_without_the_private_method_is_refused_at_the_start(make, monkeypatch):
    monkeypatch.setattr(Trainer, "_run_epoch", lambda self, loader: None, raising=False)
    with pytest.raises(ValueError, match=r"transformers \S+ lacks the Trainer._run_epoch"):
        make()


@pytest.mark.slow
def test_a_subclass_may_save_the_model_itself_but_not_load_the_data(make, tmp_path):
    saving = type("Saving", (tabs.SelectiveTrainer,), {"save_model": Trainer.save_model})
    make(saving, arguments={"num_train_epochs": 1, "save_strategy": "epoch"}).train()
    assert (tmp_path / "out" / "checkpoint-13" / "selector.safetensors").is_file()
    loading = type("Loading", (tabs.SelectiveTrainer,), {"get_train_dataloader": Trainer.get_train_dataloader})
    with pytest.raises(ValueError, match="get_train_dataloader must return SelectiveTrainer's"):
        make(loading).train()


class Adversarial(tabs.SelectiveTrainer):
    """Its own step, with further passes on disturbed embeddings."""

    def training_step(self, model, inputs, num_items_in_batch=None):
        table = model.train().get_input_embeddings().weight
        (loss := model(**inputs).loss).backward()
        before = table.detach().clone()
        for _ in range(5):
            table.data += 100
            (0 * model(**inputs).loss).backward()
        table.data = before
        return loss.detach()


class Twice(tabs.SelectiveTrainer):
    def training_step(self, model, inputs, *others):
        return sum(super(Twice, self).training_step(model, dict(inputs), *others) for _ in range(2))


class RDrop(tabs.SelectiveTrainer):
    def compute_loss(self, model, inputs, **_):
        return model(**{name: self.doubled(part) for name, part in inputs.items()}).loss

    def doubled(self, part):
        return torch.cat([part, part])


class InterleavedRDrop(RDrop):
    def doubled(self, part):
        return part.repeat_interleave(2, dim=0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Adversarial, Twice, RDrop, InterleavedRDrop])
def test_a_subclass_with_its_own_step_or_loss_selects_as_the_plain_trainer(make, kind):
    assert frozen_selection(make, kind=kind) == frozen_selection(make)
    trainer = make(kind, arguments={"num_train_epochs": 2})
    trainer.train()
    assert trainer.state.global_step == sum(-(-size // 8) for size in sizes(trainer))
    assert trainer.lr_scheduler.last_epoch == 2 * 13
