"""`tabs.speed_up` beside the plain model, a call at a time. On a GPU these run there."""

import copy
import inspect
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from tabs.models.packed import groups, paths, tokens
from torch import nn

import tabs
from tests.integrations.twins import batch, flat, outcome, plain_model, twins

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PATHS = dict.fromkeys(["bert", "roberta", "electra"], "fused")
PATHS |= dict.fromkeys(["distilbert", "modernbert", "albert", "llama", "qwen3", "mistral", "gpt2"], "packed")
PATHS |= dict.fromkeys(["deberta-v2", "mpnet"], "grouped")
pytestmark = pytest.mark.slow


def assert_alike(plain, quick, given):
    torch.testing.assert_close(outcome(quick, given), outcome(plain, given), rtol=1e-4, atol=2e-5)


@pytest.fixture
def cheap_passes(monkeypatch):
    monkeypatch.setattr(groups, "_PASS_ON_CPU", 4)
    monkeypatch.setattr(groups, "_PASS_ELSEWHERE", 4)


@pytest.mark.parametrize("family", PATHS)
@pytest.mark.parametrize("with_onednn", [False, True] if torch.backends.mkldnn.is_available() else [False])
def test_logits_and_gradients_are_the_plain_models(family, with_onednn, cheap_passes, monkeypatch):
    monkeypatch.setattr("tabs.models.matmul._ONEDNN_IS_QUICKER", with_onednn)
    plain, quick = (model.to(DEVICE) for model in twins(family))
    for side in ("right", "left"):
        for training in (True, False):
            given = batch(side=side, types=family in ("bert", "albert", "electra"), device=DEVICE)
            assert_alike(plain.train(training), quick.train(training), given)
            assert tabs.savings(quick).path == PATHS[family]
    assert (tabs.savings(quick).padded_tokens, tabs.savings(quick).trained_tokens) == (240, 108)


@pytest.mark.parametrize("family", ["bert", "distilbert", "modernbert", "mistral", "deberta-v2"])
def test_autocast_and_bf16_weights_are_as_close_to_fp32_as_the_plain_models(family):
    (plain, quick), given = (model.to(DEVICE) for model in twins(family)), batch(device=DEVICE)
    exact = flat(outcome(plain, given)[2])
    for casts_weights in (False, True):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=not casts_weights):
            theirs, ours = (outcome(each.bfloat16() if casts_weights else each, given) for each in (plain, quick))
        assert ours[0].dtype == theirs[0].dtype
        assert (flat(ours[2]) - exact).norm() < 2 * (flat(theirs[2]) - exact).norm()
        assert tabs.savings(quick).path == PATHS[family]


@pytest.mark.parametrize("family", ["bert", "modernbert", "deberta-v2"])
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_gradient_checkpointing_still_recomputes_and_stays_exact(family, use_reentrant):
    plain, quick = twins(family)

    def saved_values():
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda part: sizes.append(part.numel()) or part, lambda part: part
        ):
            quick(**batch())
        return sum(sizes)

    before = saved_values()
    quick.gradient_checkpointing_enable({"use_reentrant": use_reentrant})
    assert saved_values() < before / 2
    assert_alike(plain, quick, batch())
    assert tabs.savings(quick).path != "plain"


@pytest.mark.parametrize("options", [{"is_decoder": True}, {"is_causal": True}, {"hidden_act": "relu"}])
def test_a_bert_with_other_settings(options):
    assert_alike(*twins(**options), batch())


def test_a_path_that_mixes_sentences_is_caught(monkeypatch):
    def mixing(qkv, packing, *others):
        return attention(qkv, type(packing)(packing.offsets[[0, -1]], qkv.device), *others)

    attention = tokens.attention
    monkeypatch.setattr(tokens, "attention", mixing)
    plain, quick = twins()
    assert_alike(plain, quick, batch())
    assert tabs.savings(quick).path == "grouped"


def test_a_fault_that_only_long_sentences_show_is_caught(monkeypatch):
    attention = tokens.attention
    monkeypatch.setattr(tokens, "attention", lambda *given: attention(*given[:5]))  # no sliding window
    plain, quick = twins("modernbert")
    for lengths, path in [((4, 2), "packed"), ((20, 5), "grouped")]:
        assert_alike(plain, quick, batch(lengths=lengths))
        assert tabs.savings(quick).path == path


def test_the_check_runs_once(monkeypatch):
    checks, check = [], paths._first_exact
    monkeypatch.setattr(paths, "_first_exact", lambda *given: checks.append(1) or check(*given))
    _, quick = twins()
    for seed in range(3):
        quick(**batch(seed))
    assert len(checks) == 1


class ReadsPadding(transformers.BertForTokenClassification):
    def forward(self, input_ids, attention_mask, labels=None):
        states = self.bert(input_ids, attention_mask)[0]
        logits = self.classifier(states + states.mean(dim=1, keepdim=True))
        return transformers.modeling_outputs.TokenClassifierOutput(loss=logits[:, 0].square().sum(), logits=logits)


class OwnTagger(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.body, self.classifier = model.bert, model.classifier

    def forward(self, input_ids, attention_mask, labels=None):
        (states, *_) = self.body(input_ids, attention_mask=attention_mask, return_dict=False)
        logits = self.classifier(states.tanh())
        self.calls = getattr(self, "calls", 0) + 1
        loss = None if labels is None else nn.functional.cross_entropy(logits.mT, labels, label_smoothing=0.1)
        return transformers.modeling_outputs.TokenClassifierOutput(loss=loss, logits=logits)


def test_a_module_of_ones_own_keeps_its_head_and_loss():
    plain = OwnTagger(plain_model())
    quick = tabs.speed_up(copy.deepcopy(plain))
    assert_alike(plain, quick, batch())
    assert (tabs.savings(quick).path, quick.calls) == ("fused", 1)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.bfloat16])
def test_a_mask_of_any_type(dtype):
    (plain, quick), given = twins(), batch()
    assert_alike(plain, quick, given | {"attention_mask": given["attention_mask"].to(dtype)})
    assert tabs.savings(quick).path == "fused"


@pytest.mark.parametrize("make", [lambda: plain_model("convbert"), lambda: ReadsPadding(plain_model().config).eval()])
def test_a_model_that_reads_its_padding_runs_as_it_did_and_says_so_once(make, caplog):
    plain = make()
    quick = tabs.speed_up(copy.deepcopy(plain))
    for seed in range(2):
        assert_alike(plain, quick, batch(seed))
    assert caplog.text.count("changes when the padding is taken away") == 1


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda given: given["attention_mask"][0, 4:6].zero_(), "has holes"),
        (lambda given: given["labels"].clamp_(min=0), "its padding has labels"),
        (lambda given: given.update(position_ids=torch.arange(20).flip(0)[None]), "passes position_ids"),
        (lambda given: given.update(output_hidden_states=True), "asks for output_hidden_states"),
    ],
)
def test_a_call_that_packing_would_change_gets_the_models_own_pass(change, reason, caplog):
    (plain, quick), given = twins(), batch()
    change(given)
    torch.testing.assert_close(dict(quick(**given)), dict(plain(**given)), rtol=0, atol=0)
    quick(**given)
    assert caplog.text.count(reason) == 1
    quick(**batch())
    assert tabs.savings(quick).path == "fused"


def test_a_hook_inside_the_encoder_sees_the_padded_batch():
    (_, quick), shapes = twins(), []
    quick(**batch())
    with quick.bert.encoder.layer[0].output.register_forward_hook(lambda _, __, output: shapes.append(output.shape)):
        quick(**batch())
    assert shapes == [(6, 20, 32)]


def test_calls_by_position_without_a_mask_and_for_a_tuple():
    (plain, quick), given = twins(), batch(lengths=(5, 5), types=True)
    arguments = (given["input_ids"], None, given["token_type_ids"])
    with torch.inference_mode():
        torch.testing.assert_close(quick(*arguments, return_dict=False), plain(*arguments, return_dict=False))
    assert tabs.savings(quick).path == "fused"
    assert_alike(plain, quick, batch())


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


def pickled(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("copied", [copy.deepcopy, pickled])
def test_a_copy_is_sped_up_and_on_its_own(copied):
    plain, quick = twins()
    quick(**batch())
    twin = copied(quick)
    nn.init.zeros_(quick.bert.embeddings.word_embeddings.weight)
    assert_alike(plain, twin, batch())
    assert (tabs.savings(twin).calls, tabs.savings(quick).calls) == (2, 1)


def test_a_replica_of_data_parallel_uses_its_own_weights():
    replica = twins()[1]._replicate_for_data_parallel()
    assert replica.forward.__self__ is replica


def test_a_compiled_or_exported_model_gives_the_plain_result():
    (plain, quick), given = (model.eval() for model in twins()), batch()
    wanted = plain(**batch(1, lengths=(4, 20, 9, 9, 2, 6))).logits
    for graph in (torch.compile(quick, backend="eager"), torch.export.export(quick, (), given).module()):
        graph(**given)
        torch.testing.assert_close(graph(**batch(1, lengths=(4, 20, 9, 9, 2, 6))).logits, wanted)


def test_what_is_no_token_classifier_is_left_alone(caplog):
    model = nn.Linear(2, 2)
    assert tabs.speed_up(tabs.speed_up(model)) is model
    assert caplog.text.count("leaves Linear as it is") == 1
    with pytest.raises(ValueError, match="has not been sped up"):
        tabs.savings(model)
    with pytest.raises(ValueError, match='select must be "auto" or "none"'):
        tabs.speed_up(model, select="paper")
    with pytest.raises(ValueError, match=r"must be a torch\.nn\.Module, got str"):
        tabs.speed_up("bert-base-cased")

    plain = transformers.BertForSequenceClassification(plain_model().config).eval()
    given = batch() | {"labels": torch.arange(6) % 5}
    torch.testing.assert_close(tabs.speed_up(copy.deepcopy(plain))(**given).loss, plain(**given).loss)


def test_the_drop_ins_need_only_torch_and_transformers():
    hidden = ["datasets", "seqeval", "xopen", "sentencex", "chardet", "rapidfuzz", "pytimeparse2", "openpyxl"]
    hidden += ["matplotlib", "pyarrow", "tabulate", "accelerate"]
    script = f"""
import sys
sys.modules.update(dict.fromkeys({hidden}))
import tabs
from tests.integrations.twins import batch, plain_model
model = tabs.speed_up(plain_model())
tabs.fit_head(model, [batch()])
selector = tabs.Selector(model, range(6))
list(selector.sampler)
model(**batch())
selector.observe(batch()["labels"])
print(tabs.savings(model).path)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2]) == b"fused\n"


def test_groups_of_like_length_cost_the_least():
    lengths = np.array([3, 50, 4, 48, 20, 5])
    found = {cost: [sorted(lengths[group]) for group in groups.by_length(lengths, cost)] for cost in (10, 50, 500)}
    assert found == {10: [[48, 50], [20], [3, 4, 5]], 50: [[20, 48, 50], [3, 4, 5]], 500: [[3, 4, 5, 20, 48, 50]]}
