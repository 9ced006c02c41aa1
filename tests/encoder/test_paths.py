"""Each path beside the plain model, a call at a time. On a GPU these run there."""

import copy

import numpy as np
import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

import tabs
from tabs.encoder import groups, one_row, trial
from tabs_kernels import encoder as kernels
from tests.encoder.twins import (
    assert_alike,
    assert_path,
    batch,
    flat,
    needs_version_5,
    outcome,
    plain_model,
    settled_twins,
    trained,
    twins,
)

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PATHS = dict.fromkeys(["bert", "roberta", "electra", "deberta-v2"], "fused")
PATHS |= dict.fromkeys(["distilbert", "modernbert", "albert", "llama", "qwen3", "mistral", "gpt2"], "packed")
PATHS |= dict.fromkeys(["deberta", "mpnet"], "grouped") | {"mobilebert": "padded"}
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def small_batches_pay(monkeypatch):
    monkeypatch.setenv("TABS_LEAST_WORK", str(4 * 12 * 32**2))  # four tokens of these models


@pytest.mark.parametrize("family", PATHS)
@pytest.mark.parametrize("with_onednn", [False, True] if torch.backends.mkldnn.is_available() else [False])
def test_logits_and_gradients_are_the_plain_models(family, with_onednn, monkeypatch):
    monkeypatch.setattr("tabs.encoder.matmul.onednn_is_quicker", lambda: with_onednn)
    plain, quick = settled_twins(family, device=DEVICE)
    for side in ("right", "left"):
        for training in (True, False):
            given = batch(side=side, types=family in ("bert", "albert", "electra"), device=DEVICE)
            assert_alike(plain.train(training), quick.train(training), given)
            assert_path(quick, PATHS[family])
    assert (tabs.savings(quick).padded_tokens, tabs.savings(quick).trained_tokens) == (3 * 120, 120 + 2 * 54)


@pytest.mark.parametrize(
    ("options", "path"),
    [
        (
            {"position_buckets": 8, "max_relative_positions": 14, "share_att_key": True, "norm_rel_ebd": "layer_norm"},
            "fused",
        ),
        ({"max_relative_positions": 5, "position_biased_input": True}, "fused"),
        ({"pos_att_type": ["c2p"]}, "grouped"),
        ({"relative_attention": False}, "grouped"),
    ],
)
def test_each_kind_of_deberta_is_exact(options, path):
    plain, quick = settled_twins("deberta-v2", device=DEVICE, **options)
    assert_alike(plain, quick, batch(device=DEVICE))
    assert tabs.savings(quick).path == path


@pytest.mark.parametrize("family", ["bert", "distilbert", "modernbert", "mistral", "deberta-v2"])
def test_autocast_and_bf16_weights_are_as_close_to_fp32_as_the_plain_models(family):
    (plain, quick), given = settled_twins(family, device=DEVICE), batch(device=DEVICE)
    exact = flat(outcome(plain, given)[2])
    for casts_weights in (False, True):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=not casts_weights):
            theirs, ours = (outcome(each.bfloat16() if casts_weights else each, given) for each in (plain, quick))
        assert ours[0].dtype == theirs[0].dtype
        assert (flat(ours[2]) - exact).norm() < 2 * (flat(theirs[2]) - exact).norm()
        assert_path(quick, PATHS[family])


@pytest.mark.parametrize("family", ["bert", "modernbert", "deberta-v2"])
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_gradient_checkpointing_still_recomputes_and_stays_exact(family, use_reentrant):
    plain, quick = settled_twins(family)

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
    assert_path(quick, "padded" if family == "deberta-v2" else "packed")


@pytest.mark.parametrize("options", [{"is_decoder": True}, {"is_causal": True}, {"hidden_act": "relu"}])
def test_a_bert_with_other_settings(options):
    assert_alike(*settled_twins(**options), batch())


def bare_twins(family, **options):
    """With a pooler, where the family has one."""
    plain = transformers.AutoModel.from_config(plain_model(family, **options).config).eval()
    for module in plain.modules():
        module.training = not isinstance(module, torch.nn.Dropout)
    return plain, tabs.speed_up(copy.deepcopy(plain), select="none")


def assert_same_outputs(plain, quick, real, *args, **kwargs):
    """Over two steps, under a loss on all that is returned for the real tokens."""

    def result(model):
        model.zero_grad()
        output = model(*args, **kwargs)
        parts = [part for part in torch.utils._pytree.tree_leaves(output) if isinstance(part, torch.Tensor)]
        parts = [part.transpose(1, 2) if part.dim() == 4 else part for part in parts]  # attentions
        parts = [part[real] if part.dim() > 2 else part for part in parts]
        sum(part.sin().mean() for part in parts).backward()
        return type(output), parts, [each.grad for each in model.parameters()]

    for _ in range(2):
        ours, theirs = result(quick), result(plain)
        assert ours[0] is theirs[0]
        torch.testing.assert_close(ours[1:], theirs[1:], rtol=1e-4, atol=2e-5)


NO_DROPOUT = {"attention_probs_dropout_prob": 0.0, "attention_dropout": 0.0}


@pytest.mark.parametrize("family", ["bert", "roberta", "albert", "modernbert", "deberta-v2", "mpnet"])
@pytest.mark.parametrize("return_dict", [True, False])
def test_a_bare_encoder_returns_all_that_is_asked_for(family, return_dict):
    (plain, quick), given = bare_twins(family, **NO_DROPOUT), batch()
    arguments = {"attention_mask": given["attention_mask"], "output_hidden_states": True, "return_dict": return_dict}
    assert_same_outputs(plain, quick, given["attention_mask"] > 0, given["input_ids"], **arguments)
    assert_path(quick, PATHS[family])
    assert all(len(module._forward_hooks) <= 1 for module in quick.modules())


BOXES = torch.arange(120).view(6, 20, 1) + torch.tensor([0, 1, 5, 9])
EMBEDDED = {"input_ids": None, "inputs_embeds": torch.randn(6, 20, 32, generator=torch.Generator().manual_seed(0))}
WITH_HOLES = batch()["attention_mask"] * (torch.arange(20) != 4)


@pytest.mark.parametrize(
    ("family", "arguments", "path", "reason"),
    [
        ("bert", {"position_ids": torch.arange(20).flip(0)[None]}, "fused", None),
        ("roberta", EMBEDDED, "fused", None),
        pytest.param("distilbert", EMBEDDED, "packed", None, marks=needs_version_5),
        ("layoutlm", {"bbox": BOXES}, "fused", None),
        ("lilt", {"bbox": BOXES}, "grouped", None),
        ("llama", {"use_cache": False}, "packed", None),
        ("llama", {"use_cache": False, "is_causal": False}, "padded", "passes is_causal"),
        ("llama", {}, "padded", "returns a cache"),
        ("bert", {"attention_mask": WITH_HOLES}, "padded", "has holes"),
        ("bert", {"output_attentions": True}, "padded", "asks for output_attentions"),
    ],
)
def test_other_arguments_still_skip_the_padding(family, arguments, path, reason):
    sizes = {"hidden_size": 48} if family == "lilt" else {}
    plain, quick = bare_twins(family, **NO_DROPOUT, **sizes, attn_implementation="eager")
    given = {name: batch()[name] for name in ("input_ids", "attention_mask")} | arguments
    assert_same_outputs(plain, quick, given["attention_mask"] > 0, **given)
    saved = tabs.savings(quick)
    assert (saved.path, saved.trained_tokens) == (path, 120 + given["attention_mask"].sum())
    assert reason in str(saved) if reason else not saved.not_saved


@needs_version_5
def test_a_mask_for_each_pair_of_tokens_skips_the_padding_inside_the_linear_layers():
    plain, quick = bare_twins("bert", **NO_DROPOUT)
    given, real = batch(), batch()["attention_mask"] > 0
    allowed = (real[:, None] & (torch.rand(6, 20, 20) < 0.5) | torch.eye(20).bool() & real[:, None])[:, None]
    mask = torch.zeros(allowed.shape).masked_fill(~allowed, torch.finfo().min)
    assert_same_outputs(plain, quick, real, given["input_ids"], mask)
    counts = []
    for model in (plain, quick):
        with FlopCounterMode(display=False) as counter:
            model(given["input_ids"], mask)
        counts.append(counter.get_flop_counts()["Global"].get(torch.ops.aten.addmm, 0))
    assert counts[1] < 0.6 * counts[0]


def test_sentences_in_one_row_without_a_mask_run_in_the_models_own_way():
    plain, quick = bare_twins("llama", **NO_DROPOUT)
    arguments = {"position_ids": torch.arange(20)[None] % 7, "use_cache": False}
    assert_same_outputs(plain, quick, torch.ones(1, 20).bool(), batch()["input_ids"][:1], **arguments)


def test_a_path_that_mixes_sentences_is_caught(monkeypatch):
    def mixing(qkv, packing, *others, attention=kernels.attention):
        return attention(qkv, type(packing)(packing.offsets[[0, -1]], packing.offsets[[0, -1]]), *others)

    monkeypatch.setattr(kernels, "attention", mixing)
    monkeypatch.setattr(one_row, "attention", mixing)
    plain, quick = settled_twins()
    assert_alike(plain, quick, batch())
    assert tabs.savings(quick).path == "grouped"


@needs_version_5
@pytest.mark.parametrize("rounding", ["weights", "products"])
def test_a_small_leak_is_caught_whatever_the_precision(rounding, monkeypatch, request):
    seen = set()

    def leaking(*arguments, attention=kernels.attention):
        seen.add((arguments[0].dtype, torch.backends.mkldnn.matmul.fp32_precision))
        return 1.01 * attention(*arguments)

    monkeypatch.setattr(kernels, "attention", leaking)
    request.addfinalizer(lambda: setattr(torch.backends.mkldnn.matmul, "fp32_precision", "none"))
    torch.backends.mkldnn.matmul.fp32_precision = "tf32" if rounding == "products" else "ieee"
    quick = twins()[1].to(torch.bfloat16 if rounding == "weights" else torch.float32).eval()
    with torch.no_grad():
        quick(**batch())
    assert (tabs.savings(quick).path, seen) == ("packed", {(torch.float32, "ieee")})
    assert torch.backends.mkldnn.matmul.fp32_precision == ("tf32" if rounding == "products" else "ieee")


@needs_version_5
def test_a_fault_that_only_long_sentences_show_is_caught(monkeypatch):
    monkeypatch.setattr(
        one_row, "attention", lambda *given: kernels.attention(*given[:2], given[2]._replace(reach=None))
    )
    plain, quick = twins("modernbert")
    for lengths, path in [((4, 2), "plain"), ((4, 2), "packed"), ((20, 5), "grouped")]:
        assert_alike(plain, quick, batch(lengths=lengths))
        assert tabs.savings(quick).path == path


@pytest.mark.parametrize("loses_the_window", [False, True])
def test_long_text_is_tried_on_one_row_and_that_finds_what_short_text_hides(loses_the_window, monkeypatch):
    def attention(qkv, packing, heads):
        rows.append(packing.rows)
        return kernels.attention(qkv, packing, heads._replace(reach=None) if loses_the_window else heads)

    rows, (plain, quick) = [], twins("mistral", sliding_window=200)
    monkeypatch.setattr(one_row, "attention", attention)
    assert_alike(plain.eval(), quick.eval(), batch(lengths=(400,)))
    assert tabs.savings(quick).path == ("grouped" if loses_the_window else "packed")
    assert loses_the_window or max(rows) == 400


def test_big_bird_is_exact_on_long_text_and_changes_its_attention_once(monkeypatch):
    monkeypatch.setenv("TABS_LEAST_WORK", "1e9")
    plain, quick = (model.eval() for model in twins("big_bird", block_size=4, num_random_blocks=1))
    for lengths in [(60, 33, 41), (60, 50), (44, 36), (9, 4), (9, 4), (60, 33, 41)]:
        assert_alike(plain, quick, batch(lengths=lengths))
        assert quick.bert.attention_type == plain.bert.attention_type
    assert (quick.bert.attention_type, tabs.savings(quick).path) == ("original_full", "grouped")


def test_the_trial_runs_once(monkeypatch):
    trials, tried = [], trial._tried
    monkeypatch.setattr(trial, "_tried", lambda *given, **named: trials.append(1) or tried(*given, **named))
    _, quick = twins()
    for seed in range(3):
        outcome(quick, batch(seed))
    assert len(trials) == 1


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.bfloat16])
def test_a_mask_of_any_type(dtype):
    (plain, quick), given = settled_twins(), batch()
    assert_alike(plain, quick, given | {"attention_mask": given["attention_mask"].to(dtype)})
    assert tabs.savings(quick).path == "fused"


def test_an_encoder_that_reads_its_own_padding_runs_as_it_did_and_says_so_once(caplog):
    plain, quick = twins("convbert")
    for seed in range(3):
        assert_alike(plain, quick, batch(seed))
    assert caplog.text.count("changes when the padding is taken away") == 1


def test_a_hook_inside_the_encoder_sees_the_padded_batch_and_one_on_it_changes_nothing(caplog):
    (_, quick), shapes = settled_twins(), []
    for module, path in ((quick.bert.encoder.layer[0].output, "plain"), (quick.bert, "fused")):
        with module.register_forward_hook(lambda _, __, output: shapes.append(output[0].shape[-2:])):
            quick(**batch())
        assert tabs.savings(quick).path == path
    assert shapes == [(20, 32)] * 2
    assert "has a hook" in caplog.text


def test_calls_by_position_without_a_mask_and_for_a_tuple():
    (plain, quick), given = twins(), batch(lengths=(5, 5), types=True)
    arguments = (given["input_ids"], None, given["token_type_ids"])
    with torch.inference_mode():
        torch.testing.assert_close(quick(*arguments, return_dict=False), plain(*arguments, return_dict=False))
    assert tabs.savings(quick).path == "fused"
    assert_alike(plain, quick, batch())


def test_a_bad_batch_gets_the_models_own_error_and_the_next_is_sped_up():
    plain, quick = twins()
    with pytest.raises(IndexError):
        quick(**batch() | {"input_ids": batch()["input_ids"] + 1000})
    assert_alike(plain, quick, batch())
    assert tabs.savings(quick).path == "fused"


def test_groups_of_like_length_cost_the_least():
    lengths = np.array([3, 50, 4, 48, 20, 5])
    found = {cost: [sorted(lengths[group]) for group in groups.by_length(lengths, cost)] for cost in (10, 50, 500)}
    assert found == {10: [[48, 50], [20], [3, 4, 5]], 50: [[20, 48, 50], [3, 4, 5]], 500: [[3, 4, 5, 20, 48, 50]]}


class Adapter(torch.nn.Module):
    """It starts at zero, as adapters do."""

    def __init__(self, dense, width, keeps_its_output=False):
        super().__init__()
        self.dense, self.keeps_its_output = dense, keeps_its_output
        self.conv = torch.nn.Conv1d(32, 32, width, padding="same", bias=False)
        torch.nn.init.zeros_(self.conv.weight)

    def forward(self, values):
        added = self.conv((values := self.dense(values)).mT).mT
        if self.keeps_its_output and self.training:
            self.output = added
        return values + added


@pytest.mark.parametrize(
    ("width", "keeps_its_output", "path"), [(1, False, "packed"), (3, False, "plain"), (1, True, "plain")]
)
def test_a_layer_of_ones_own_is_packed_only_if_it_will_not_notice(width, keeps_its_output, path):
    plain = plain_model()
    block = plain.bert.encoder.layer[0].output
    block.dense = Adapter(block.dense, width, keeps_its_output)
    quick = tabs.speed_up(copy.deepcopy(plain), select="none").eval()
    quick(**batch())
    torch.testing.assert_close(trained(quick.train()), trained(plain), rtol=1e-4, atol=1e-5)
    assert_path(quick, path)
    assert hasattr(quick.bert.encoder.layer[0].output.dense, "output") == keeps_its_output


def test_what_the_first_batch_does_not_show_is_right_in_a_later_one():
    esm = settled_twins("esm", token_dropout=True, mask_token_id=99)
    masked = batch(lengths=(20, 3, 7))
    masked["input_ids"][1:, 0] = 99
    assert_alike(*esm, masked)
    assert_alike(*settled_twins("distilbert", chunk_size_feed_forward=2), batch(lengths=(20, 3)))
    xlm = settled_twins("xlm", pad_index=1)
    assert_alike(*xlm, {name: part for name, part in batch().items() if name != "attention_mask"})
    plain, quick = twins()
    for model in (plain, quick):
        model.bert.encoder.layer[0].output.dropout = torch.nn.Identity()
    for seed in range(2):
        assert_alike(plain, quick, batch(seed))


@pytest.mark.parametrize("lengths", [(7,), (7, 3)])
def test_evaluation_has_gradients_with_respect_to_the_hidden_states(lengths):
    found = []
    for model in settled_twins():
        output = model.eval()(**batch(lengths=lengths), output_hidden_states=True)
        found.append(torch.autograd.grad(output.loss, output.hidden_states))
    torch.testing.assert_close(*found)
