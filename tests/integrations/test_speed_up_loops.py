"""A sped-up and a plain model, trained side by side in each kind of loop. test_distributed.py has DDP and FSDP2."""

import pytest
import torch
import transformers

import tabs
from tests.encoder.twins import batch, plain_model, trained, twins

pytestmark = pytest.mark.slow


def assert_same_training(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("family", ["bert", "modernbert", "deberta-v2"])
def test_a_plain_loop(family):
    plain, quick = twins(family)
    assert_same_training(trained(quick), trained(plain))


@pytest.mark.parametrize(
    "arguments",
    [{}, {"gradient_accumulation_steps": 2, "gradient_checkpointing": True}, {"label_smoothing_factor": 0.1}],
    ids=lambda arguments: "-".join(arguments),
)
def test_trainer_on_streamed_data(arguments, dataset, collate, tmp_path):
    pytest.importorskip("accelerate")
    results, (plain, quick) = [], twins()
    for model in (quick, plain):
        usual = {"optim": "sgd", "learning_rate": 0.1, "logging_steps": 1, "report_to": [], "use_cpu": True}
        settings = transformers.TrainingArguments(str(tmp_path), max_steps=4, **usual | arguments)
        trainer = transformers.Trainer(model, settings, collate, dataset.to_iterable_dataset())
        trainer.train()
        losses = [log["loss"] for log in trainer.state.log_history[:-1]] + [trainer.evaluate(dataset)["eval_loss"]]
        results.append((losses, model.state_dict()))
    assert_same_training(*results)
    assert tabs.savings(quick).trained_tokens < tabs.savings(quick).padded_tokens


def test_lightning():
    lightning = pytest.importorskip("lightning")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.losses = plain_model(), []

        def training_step(self, given):
            self.losses.append(self.model(**given).loss)
            return self.losses[-1]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    modules = tabs.speed_up(Module(), select="none"), Module()
    for module in modules:
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
        lightning.Trainer(max_epochs=1, **quiet).fit(
            module, torch.utils.data.DataLoader(range(4), None, collate_fn=batch)
        )
    assert_same_training(*((module.losses, module.state_dict()) for module in modules))
    assert tabs.savings(modules[0]).path == "fused"


@pytest.mark.parametrize("is_prepared_first", [False, True])
def test_accelerate_with_mixed_precision(is_prepared_first):
    accelerate = pytest.importorskip("accelerate")
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    try:
        accelerator = accelerate.Accelerator(cpu=True, mixed_precision="bf16")
        steps = [accelerator.prepare, tabs.speed_up][:: 1 if is_prepared_first else -1]
        plain, quick = accelerator.prepare(plain_model()), steps[1](steps[0](plain_model()))
        torch.testing.assert_close(trained(quick), trained(plain), rtol=0.02, atol=0.01)  # bf16 has 8 bits
        assert tabs.savings(quick).path == "fused"
        plain, quick = (accelerator.unwrap_model(model, keep_fp32_wrapper=False) for model in (plain, quick))
        quick.load_state_dict(plain.state_dict())
        torch.testing.assert_close(quick(**batch()).loss, plain(**batch()).loss)
    finally:
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize("family", ["bert", "llama"])
@pytest.mark.parametrize("is_adapted_first", [False, True])
def test_peft(family, is_adapted_first):
    peft = pytest.importorskip("peft")

    def adapted(model):
        torch.manual_seed(0)
        return peft.get_peft_model(model, peft.LoraConfig(task_type="TOKEN_CLS", init_lora_weights=False))

    steps = [adapted, lambda model: tabs.speed_up(model, select="none")][:: 1 if is_adapted_first else -1]
    quick = steps[1](steps[0](plain_model(family)))
    assert_same_training(trained(quick), trained(adapted(plain_model(family))))
    assert tabs.savings(quick).path != "plain"
