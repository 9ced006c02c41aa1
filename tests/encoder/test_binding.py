"""What `tabs.speed_up` does to a model, and what it leaves as it is."""

import copy
import inspect
import io
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from torch import nn

import tabs
from tests.encoder.twins import assert_alike, batch, plain_model, settled_twins, twins

pytestmark = pytest.mark.slow


def test_the_model_looks_and_saves_as_before(tmp_path):
    plain, quick = twins("distilbert")
    quick(**batch())
    assert tabs.speed_up(quick) is quick
    assert inspect.signature(quick.forward) == inspect.signature(plain.forward)
    assert (type(quick), repr(quick), list(quick.state_dict())) == (type(plain), repr(plain), list(plain.state_dict()))
    files = []
    for name, model in (("plain", plain), ("quick", quick)):
        model.save_pretrained(tmp_path / name)
        files.append({path.name: path.read_bytes() for path in (tmp_path / name).iterdir()})
    assert files[0] == files[1]


def test_a_deep_copy_is_sped_up_and_on_its_own():
    plain, quick = settled_twins()
    twin = copy.deepcopy(quick)
    nn.init.zeros_(quick.bert.embeddings.word_embeddings.weight)
    assert_alike(plain, twin, batch())
    assert (tabs.savings(twin).calls, tabs.savings(quick).calls) == (2, 1)


@pytest.mark.parametrize("is_bare", [False, True])
@pytest.mark.parametrize("was_prepared", [False, True])
def test_a_pickle_is_a_plain_model_that_needs_no_tabs(is_bare, was_prepared):
    plain, quick = (model.bert if is_bare else model for model in settled_twins())
    if was_prepared:
        accelerate = pytest.importorskip("accelerate")
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
        try:
            accelerator = accelerate.Accelerator(cpu=True, mixed_precision="bf16")
            quick = accelerator.unwrap_model(accelerator.prepare(quick), keep_fp32_wrapper=False)
        finally:
            accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    torch.save(quick, file := io.BytesIO())
    assert b"tabs" not in file.getvalue()
    loaded, ids = torch.load(io.BytesIO(file.getvalue()), weights_only=False), batch()["input_ids"]
    assert not any("forward" in vars(module) for module in loaded.modules())
    assert torch.equal(loaded(ids)[0], plain(ids)[0])
    quick(ids)
    assert tabs.savings(quick).calls == 2


def test_a_replica_of_data_parallel_uses_its_own_weights():
    quick = twins()[1]
    for replica in (module._replicate_for_data_parallel() for module in (quick, quick.bert)):
        assert replica.forward.__self__ is replica
    assert "torchrun" in str(tabs.savings(quick))


def test_a_compiled_or_exported_model_gives_the_plain_result():
    (plain, quick), given = (model.eval() for model in twins()), batch()
    wanted = plain(**batch(1, lengths=(4, 20, 9, 9, 2, 6))).logits
    for graph in (torch.compile(quick, backend="eager"), torch.export.export(quick, (), given).module()):
        graph(**given)
        torch.testing.assert_close(graph(**batch(1, lengths=(4, 20, 9, 9, 2, 6))).logits, wanted)


def test_torch_func_gets_the_plain_model():
    (plain, quick), given = settled_twins(), batch()

    def gradients(model):
        weights = dict(model.named_parameters())
        return torch.func.grad(lambda each: torch.func.functional_call(model, each, (), given).loss)(weights)

    torch.testing.assert_close(gradients(quick), gradients(plain))


def test_every_encoder_is_found_and_the_users_forward_is_never_called():
    class Towers(nn.Module):
        def __init__(self):
            super().__init__()
            self.deep = nn.ModuleDict({"down": nn.ModuleList([plain_model().bert, plain_model("t5").transformer])})

        def forward(self):
            raise AssertionError

    model, given = tabs.speed_up(Towers()), batch()
    assert "No call has reached" in str(tabs.savings(model))
    for tower in [*model.deep["down"]] * 2:
        states = tower(given["input_ids"], attention_mask=given["attention_mask"])[0]
        states[given["attention_mask"] > 0][:, 0].sum().backward()
    saved = tabs.savings(model)
    assert (saved.calls, saved.padded_tokens, saved.trained_tokens) == (4, 4 * 120, 2 * 120 + 2 * 54)


def test_an_encoder_whose_forward_is_the_users_is_left_alone_and_savings_says_why(caplog):
    class Mine(transformers.BertModel):
        def forward(self, input_ids):
            raise AssertionError

    replaced = plain_model()
    replaced.bert.forward = lambda *_, **__: None
    for model, advice in (
        (Mine(plain_model().config), "as a submodule"),
        (nn.Linear(2, 2), "as a submodule"),
        (replaced, "before that"),
    ):
        caplog.clear()
        assert tabs.speed_up(tabs.speed_up(model)) is model
        assert caplog.text.count(f"leaves {type(model).__name__} as it is") == 1
        assert advice in str(tabs.savings(model))


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="has not been sped up"):
        tabs.savings(plain_model())
    with pytest.raises(ValueError, match='select must be "auto" or "none"'):
        tabs.speed_up(plain_model(), select="paper")
    with pytest.raises(ValueError, match=r"must be a torch\.nn\.Module, got str"):
        tabs.speed_up("bert-base-cased")


def test_the_drop_ins_need_only_torch_and_transformers():
    hidden = ["datasets", "seqeval", "xopen", "sentencex", "chardet", "rapidfuzz", "pytimeparse2", "openpyxl"]
    hidden += ["matplotlib", "pyarrow", "tabulate", "accelerate"]
    script = f"""
import sys
sys.modules.update(dict.fromkeys({hidden}))
import tabs
from tests.encoder.twins import batch, plain_model
model = tabs.speed_up(plain_model())
tabs.fit_head(model, [batch()])
selector = tabs.Selector(model, range(6))
list(selector.sampler)
model(**batch())
selector.observe(batch()["labels"])
print(tabs.savings(model).path)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2]) == b"fused\n"
