"""Selection inside the batch, and the fitted head. On a GPU these run there."""

import copy

import numpy as np
import pytest
import torch
from tabs.models.packed.inspection import survey
from tabs.models.packed.paths import PATHS, PathChooser
from tabs.models.packed.scan_cache import ScanCache
from tabs.models.packed.tokens import PackedCall, unpad
from torch.utils.flop_counter import FlopCounterMode

import tabs
from tabs.integrations import quick_encoder
from tabs.selection import costs, in_batch
from tests.integrations.twins import batch, flat, outcome, plain_model

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LENGTHS = (9, 3, 11, 7, 5, 12, 6, 8) * 4
pytestmark = pytest.mark.slow


def learn(model, steps):
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for seed in range(steps):
        model(**batch(seed, LENGTHS, device=DEVICE)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


def with_dropout(model):
    for module in model.base_model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.2
    return model


@pytest.fixture(autouse=True)
def small_models_select(monkeypatch):
    monkeypatch.setattr(costs, "_LEAST_WORK_ON_CPU", 0)
    monkeypatch.setattr(costs, "_LEAST_WORK_ELSEWHERE", 0)
    monkeypatch.setattr(in_batch, "_SMALLEST_CORPUS", 0)


@pytest.fixture(scope="module")
def learnt():
    return learn(plain_model(initializer_range=0.02).to(DEVICE), 60)


@pytest.fixture
def given():
    """Two sentences have a wrong label."""
    made = batch(1000, LENGTHS, device=DEVICE)
    made["labels"][[2, 5], 0] = (made["labels"][[2, 5], 0] + 1) % 5
    return made


def test_the_loss_covers_every_token_and_the_gradient_points_the_same_way(learnt, given):
    quick, (logits, loss, gradients) = tabs.speed_up(copy.deepcopy(learnt)), outcome(copy.deepcopy(learnt), given)
    torch.manual_seed(0)
    found = outcome(quick, given)
    torch.testing.assert_close(found[:2], (logits, loss), rtol=1e-4, atol=1e-4)
    assert tabs.savings(quick).trained_tokens < sum(LENGTHS) / 4
    assert torch.cosine_similarity(flat(found[2]), flat(gradients), dim=0) > 0.95


@pytest.mark.parametrize("family", ["bert", "distilbert", "modernbert", "llama"])
def test_some_tokens_of_a_sentence_still_read_all_of_it(family):
    model, given = plain_model(family).to(DEVICE), batch(device=DEVICE)
    encoder = model.base_model
    tokens = unpad(encoder, given["input_ids"], given["attention_mask"]).tokens
    encode, context = PATHS[PathChooser().choose(model, survey(encoder), tokens)], ScanCache(tokens)
    with torch.no_grad():
        scanned = encode(encoder, context.recording())
    chosen, rows = context.subset(np.isin(np.arange(len(scanned)), [2, 3, 17, 25, 50]))
    torch.testing.assert_close(encode(encoder, chosen), scanned[rows], rtol=1e-4, atol=1e-4)

    weights, direction = [part for part in encoder.parameters() if part.dim() == 2], torch.randn_like(scanned)
    everything = context.subset(np.ones(len(scanned), bool))[0]
    ours, plain = (torch.autograd.grad(encode(encoder, some), weights, direction) for some in (everything, tokens))
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=1e-4)


def scanned_call(model):
    encoder, given = model.base_model, batch(device=DEVICE)
    tokens = unpad(encoder, given["input_ids"], given["attention_mask"]).tokens
    call = PackedCall(PATHS["fused"], encoder, tokens, lambda states: states)
    return call, *in_batch._scan(call, in_int8=False, with_products=True)[:2]


@pytest.mark.parametrize("in_bf16", [False, True])
def test_chosen_tokens_get_the_scans_own_gradient_with_no_second_forward_product(in_bf16):
    model = with_dropout(plain_model()).to(DEVICE)
    with torch.autocast(DEVICE, torch.bfloat16, enabled=in_bf16):
        call, context, scanned = scanned_call(model)
        with FlopCounterMode(display=False) as counter:
            ours = in_batch.Chosen(call, context, scanned, np.full(len(scanned), 2.0)).states()
        assert model.base_model.training
        plain = 2 * call.encode(call.encoder.eval(), call.tokens)
    assert not {torch.ops.aten.mm, torch.ops.aten.addmm} & set(counter.get_flop_counts().get("Global", ()))
    weights, direction = list(call.encoder.parameters()), torch.randn_like(scanned)
    found, wanted = (
        torch.cat([part.flatten() for part in torch.autograd.grad(states, weights, direction)])
        for states in (ours, plain)
    )
    assert (found - wanted).norm() < (1e-2 if in_bf16 else 1e-5) * wanted.norm()


def test_a_linear_layer_that_runs_twice_is_not_taken_from_the_scan():
    model = plain_model().to(DEVICE)
    first, second = model.base_model.encoder.layer[:2]
    second.intermediate = first.intermediate
    call, context, scanned = scanned_call(model)
    torch.testing.assert_close(in_batch.Chosen(call, context, scanned, np.ones(len(scanned))).states(), scanned)


@pytest.mark.parametrize("family", ["albert", "deberta-v2", "checkpointed"])
def test_without_a_context_it_selects_whole_sentences(family, monkeypatch):
    plain, given = (
        plain_model("bert" if family == "checkpointed" else family).to(DEVICE),
        batch(0, LENGTHS, device=DEVICE),
    )
    doubts = np.zeros(sum(LENGTHS))
    doubts[41] = 1
    monkeypatch.setattr(in_batch, "doubts", lambda *_: doubts)
    monkeypatch.setattr(in_batch.Lottery, "draw", lambda lottery: (lottery.chances == 1).repeat(LENGTHS) * lottery.kept)
    quick = tabs.speed_up(copy.deepcopy(plain))
    if family == "checkpointed":
        quick.gradient_checkpointing_enable()
    torch.testing.assert_close(outcome(quick, given)[0][35:47], outcome(plain, given)[0][35:47], rtol=1e-4, atol=1e-4)
    assert tabs.savings(quick).trained_tokens == LENGTHS[5]


def test_selection_saves_work_and_costs_no_accuracy():
    torch.manual_seed(0)
    quick, given = learn(tabs.speed_up(plain_model(initializer_range=0.02).to(DEVICE)), 100), batch(999, device=DEVICE)
    assert tabs.savings(quick).trained_tokens < 100 * sum(LENGTHS) / 2
    labelled = given["labels"] >= 0
    assert torch.equal(quick.eval()(**given).logits.argmax(dim=-1)[labelled], given["labels"][labelled])


def test_where_all_is_doubted_it_stands_aside_and_looks_again_ever_less_often(learnt, given):
    quick, exact = (tabs.speed_up(copy.deepcopy(learnt), select) for select in ("auto", "none"))
    hard, stream = given | {"labels": given["labels"].where(given["labels"] < 0, 0)}, torch.get_rng_state()
    torch.testing.assert_close(outcome(quick, hard), outcome(exact, hard))
    assert torch.equal(torch.get_rng_state(), stream)
    for _ in range(99):
        quick(**hard)
    saved = tabs.savings(quick)
    assert (saved.selecting_calls, saved.scanned_tokens) == (0, 7 * sum(LENGTHS))
    for _ in range(65):
        quick(**given)
    assert tabs.savings(quick).selecting_calls > 0


def test_a_small_model_never_scans(learnt, given, monkeypatch):
    monkeypatch.undo()
    quick = tabs.speed_up(copy.deepcopy(learnt))
    quick(**given)
    assert tabs.savings(quick).scanned_tokens == 0


@pytest.mark.parametrize(("smallest", "selecting_calls"), [(65, 2), (64, 4)])
def test_a_small_corpus_gets_no_selection_after_its_first_epoch(learnt, monkeypatch, smallest, selecting_calls):
    monkeypatch.setattr(in_batch, "_SMALLEST_CORPUS", smallest)
    quick, corpus = tabs.speed_up(copy.deepcopy(learnt)), batch(1000, LENGTHS * 2, device=DEVICE)
    for rows in (slice(32), slice(32, None), slice(0, None, 2), slice(1, None, 2)):
        quick(**{name: part[rows].contiguous() for name, part in corpus.items()})
    assert tabs.savings(quick).selecting_calls == selecting_calls


@pytest.mark.parametrize(("large", "keeps_dropout"), [(33, True), (32, False)])
def test_a_corpus_that_is_not_large_keeps_its_dropout_once_it_repeats(learnt, given, monkeypatch, large, keeps_dropout):
    for module in (in_batch, quick_encoder):
        monkeypatch.setattr(module, "LARGE_CORPUS", large)
    quick = tabs.speed_up(with_dropout(copy.deepcopy(learnt)))
    first, second = (quick(**given).logits[given["labels"] >= 0] for _ in range(2))
    assert tabs.savings(quick).selecting_calls == 2
    assert torch.allclose(first, second, atol=1e-4) != keeps_dropout


def test_only_training_calls_with_labels_select(learnt, given):
    quick = tabs.speed_up(copy.deepcopy(learnt))
    quick(given["input_ids"], given["attention_mask"])
    quick(**given, output_hidden_states=True)
    with torch.no_grad():
        quick(**given)
    quick.eval()(**given)
    assert tabs.savings(quick).scanned_tokens == 0


def test_a_resumed_script_needs_only_the_weights_and_torchs_random_state(learnt):
    whole = learn(tabs.speed_up(copy.deepcopy(learnt)), 3)
    resumed, stream = tabs.speed_up(plain_model().to(DEVICE)), torch.get_rng_state()
    resumed.load_state_dict(whole.state_dict())
    wanted = outcome(whole, batch(7, LENGTHS, device=DEVICE))
    torch.set_rng_state(stream)
    torch.testing.assert_close(outcome(resumed, batch(7, LENGTHS, device=DEVICE)), wanted)
    assert tabs.savings(resumed).selecting_calls == 1


@pytest.mark.parametrize("family", ["bert", "modernbert", "deberta-v2", "gpt2"])
@pytest.mark.parametrize("in_bf16", [False, True])
def test_every_parameter_gets_a_gradient_when_nothing_is_doubted(family, in_bf16, monkeypatch):
    """DDP would hang otherwise. Under autocast, the scan must not leave its casts for the training pass."""
    monkeypatch.setattr("tabs.models.matmul.int8_is_quicker", lambda device: device.type == "cpu" and not in_bf16)
    plain, given = plain_model(family).to(DEVICE), batch(0, LENGTHS, side="left", device=DEVICE)
    given["labels"][:] = -100
    quick = tabs.speed_up(copy.deepcopy(plain))
    with torch.autocast(DEVICE, torch.bfloat16, enabled=in_bf16):
        quick(**given).logits.sum().backward()
    assert tabs.savings(quick).selecting_calls == 1
    assert [name for name, part in quick.named_parameters() if part.grad is None] == []


def test_each_sentence_is_drawn_with_its_chance():
    torch.manual_seed(0)
    chances = np.array([0.05, 1, 0.3, 0.05, 1, 0.6])
    lottery = in_batch.Lottery(chances, np.ones(6, int), np.ones(6, bool))
    weights = np.stack([lottery.draw() for _ in range(4000)])
    assert set((weights > 0).sum(axis=1)) == {3}
    np.testing.assert_allclose((weights > 0).mean(axis=0), chances, atol=0.02)
    np.testing.assert_allclose(weights.max(axis=0), [4, 1, 1 / 0.3, 4, 1, 1 / 0.6])


def test_a_doubted_token_brings_its_neighbours_and_its_sentences_ends():
    doubts = np.zeros(24)
    doubts[[5, 13]] = 1, 0.125
    lottery = in_batch.lottery(doubts, np.array([12, 8, 4]), whole_sentences=False)
    assert "".join(map(str, lottery.kept.astype(int))) == "100111110001" + "11110001" + "1111"
    np.testing.assert_allclose(lottery.chances, [1, 0.5, 1 / 3])


def test_a_fitted_head_is_better_and_nothing_else_changes():
    model, read = plain_model(initializer_range=0.02, hidden_size=64).to(DEVICE), []

    def endless():
        while True:
            read.append(batch(len(read), LENGTHS))
            yield read[-1]

    given, before, stream = batch(999, LENGTHS, device=DEVICE), copy.deepcopy(model), torch.get_rng_state()
    assert tabs.fit_head(model, endless())
    assert torch.equal(torch.get_rng_state(), stream)
    assert len(read) == -(-4000 // int((given["labels"] >= 0).sum()))
    assert model(**given).loss < before(**given).loss / 2
    changed = [name for name, part in model.state_dict().items() if not part.equal(before.state_dict()[name])]
    assert changed == ["classifier.weight", "classifier.bias"]
    assert model.training
    assert all(part.grad is None for part in model.parameters())


def test_a_trained_head_is_kept(learnt):
    model = copy.deepcopy(learnt)
    assert not tabs.fit_head(model, (batch(seed, LENGTHS) for seed in range(5)))
    torch.testing.assert_close(model.state_dict(), learnt.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([], "no labelled token"),
        ([(1, 2)], "dictionaries with a tensor"),
        ([batch() | {"labels": torch.zeros(6).long()}], r"labels has shape \[6\]"),
        ([batch() | {"labels": batch()["input_ids"]}], "the model has 5 labels"),
    ],
)
def test_fit_head_names_what_is_wrong(batches, message):
    with pytest.raises(ValueError, match=message):
        tabs.fit_head(plain_model(), batches)
    with pytest.raises(ValueError, match="must hold one transformers encoder"):
        tabs.fit_head(torch.nn.Linear(2, 2), batches)
