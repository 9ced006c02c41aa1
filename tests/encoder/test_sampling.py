"""The sampled backward pass and the int8 forward pass, beside the plain model. On a GPU these run there."""

import copy
from functools import partial

import pytest
import torch
import transformers
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import tabs
from tabs.encoder import quick_encoder, rounding
from tabs_kernels import encoder as kernels
from tabs_kernels.encoder import has_int8_products
from tests.encoder.twins import assert_path, batch, flat, outcome, plain_model, standard_errors_off, uneven_loss

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZES = {"hidden_size": 64, "intermediate_size": 128, "initializer_range": 0.05}
LENGTHS = (9, 3, 11, 7, 5, 20, 6, 8)
needs_int8 = pytest.mark.skipif(not has_int8_products(), reason="this processor has no int8 products")
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def small_models_pay(monkeypatch):
    monkeypatch.setenv("TABS_LEAST_WORK", "0")


@pytest.fixture
def without_int8(monkeypatch):
    monkeypatch.setattr(quick_encoder, "int8_is_quicker", lambda *_: False)


def model_of(family="bert", dropout=0.0, **options):
    model = plain_model(family, **SIZES | options)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = dropout
    return model


def gradient(model, loss=uneven_loss, device=DEVICE):
    model.zero_grad()
    loss(model, batch(0, LENGTHS, device=device)).backward()
    return flat({name: part.grad for name, part in model.named_parameters()})


def assert_true_in_the_mean(plain, loss=uneven_loss, path=None):
    wanted, quick = gradient(plain.to(DEVICE), loss), tabs.speed_up(copy.deepcopy(plain))
    torch.manual_seed(0)
    found = torch.stack([gradient(quick, loss) for _ in range(60)])
    assert standard_errors_off(found, wanted) < 2
    assert standard_errors_off(0.9 * found, wanted) > 2  # so a bias of a tenth would show
    saved = tabs.savings(quick)
    assert saved.selecting_calls == saved.calls == 60
    assert saved.trained_tokens < 60 * (sum(LENGTHS) if loss is uneven_loss else 160) * 0.75
    if path:
        assert_path(quick, path)


@pytest.mark.parametrize(
    ("family", "path"),
    [
        ("bert", "fused"),
        ("albert", "packed"),
        ("modernbert", "packed"),
        ("gpt2", "packed"),
        ("deberta-v2", "fused"),
        ("mpnet", "grouped"),
    ],
)
def test_the_mean_gradient_is_the_exact_one(family, path, without_int8):
    assert_true_in_the_mean(model_of(family, **{"embedding_size": 64} if family == "albert" else {}), path=path)


def test_draws_by_the_last_steps_need_are_true_in_the_mean(without_int8, monkeypatch):
    """As on a GPU. Without one, Triton's interpreter runs the kernel."""
    pytest.importorskip("triton")
    monkeypatch.setattr(kernels, "draws_by_count", lambda gradient: True)
    plain = model_of(layers=1).to(DEVICE)
    wanted, quick = gradient(plain), tabs.speed_up(copy.deepcopy(plain))
    torch.manual_seed(0)
    gradient(quick)
    before = tabs.savings(quick).trained_tokens
    assert 0.3 < standard_errors_off(torch.stack([gradient(quick) for _ in range(5)]), wanted) < 2
    assert tabs.savings(quick).trained_tokens - before < 0.9 * 5 * sum(LENGTHS)


def test_the_mean_is_exact_with_spare_rows(without_int8, monkeypatch):
    monkeypatch.setattr("tabs.encoder.matmul.onednn_is_quicker", torch.backends.mkldnn.is_available)
    assert_true_in_the_mean(model_of())


@pytest.mark.parametrize(("family", "path"), [("bert", "fused"), ("modernbert", "padded")])
def test_the_mean_is_exact_under_a_loss_that_reads_the_padding(family, path, without_int8):
    assert_true_in_the_mean(model_of(family), partial(uneven_loss, reads_padding=True), path)


@pytest.mark.parametrize("family", ["bert", "deberta-v2"])
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_the_mean_is_exact_under_gradient_checkpointing(family, use_reentrant, without_int8):
    model = model_of(family)
    model.gradient_checkpointing_enable({"use_reentrant": use_reentrant})
    assert_true_in_the_mean(model)


def test_the_mean_is_exact_with_lora(without_int8):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(task_type="TOKEN_CLS", init_lora_weights=False, target_modules=["query", "dense"])
    assert_true_in_the_mean(peft.get_peft_model(model_of(), config), path="fused")


def test_the_mean_is_exact_in_float64():
    assert_true_in_the_mean(model_of().double())


def test_the_loss_scale_changes_no_draw():
    quick, found = tabs.speed_up(model_of().to(DEVICE)), []
    for scale in (1, 1, 2.0**-80, 2.0**80):
        torch.manual_seed(0)
        found.append(gradient(quick, lambda *given, scale=scale: scale * uneven_loss(*given)) / scale)
    torch.testing.assert_close(found[2:], found[1:2] * 2)


def test_the_backward_pass_makes_fewer_products(without_int8, monkeypatch):
    monkeypatch.setattr("tabs.encoder.matmul.onednn_is_quicker", lambda: False)  # the counter misses its products
    monkeypatch.setattr("tabs_kernels.encoder.has_int8_products", lambda: False)  # or those in int8
    counts = []
    for select in ("auto", "none"):
        gradient(quick := tabs.speed_up(model_of().to(DEVICE), select))
        loss = uneven_loss(quick, batch(0, LENGTHS, device=DEVICE))
        with FlopCounterMode(display=False) as counter:
            loss.backward()
        counts.append(counter.get_total_flops())
    assert counts[0] < 0.7 * counts[1]


def test_a_small_model_and_evaluation_are_exact(monkeypatch):
    plain = model_of().to(DEVICE)
    quick = tabs.speed_up(copy.deepcopy(plain))
    for _ in range(2):
        torch.testing.assert_close(gradient(quick.eval()), gradient(plain.eval()))
    monkeypatch.undo()
    torch.testing.assert_close(gradient(quick.train()), gradient(plain.train()))
    assert "a larger batch would help" in str(tabs.savings(quick))


@pytest.mark.parametrize("family", ["bert", "modernbert", "deberta-v2"])
@pytest.mark.parametrize("in_bf16", [False, True])
def test_every_parameter_gets_a_gradient_when_no_row_is_drawn(family, in_bf16):
    gradient(quick := tabs.speed_up(model_of(family).to(DEVICE)))
    with torch.autocast(DEVICE, torch.bfloat16, enabled=in_bf16):
        assert not gradient(quick, lambda *given: 0 * uneven_loss(*given)).any()
    assert all(part.grad is not None for part in quick.parameters())


def test_training_keeps_the_dropout_and_a_seed_gives_one_run():
    def run(seed):
        quick = tabs.speed_up(model_of(dropout=0.1).to(DEVICE))
        quick.dropout.p = 0.0
        torch.manual_seed(seed)
        return [outcome(quick, batch(0, LENGTHS, device=DEVICE))[0] for _ in range(3)], gradient(quick)

    logits, _ = first = run(0)
    assert (logits[1] - logits[2]).norm() > 0.1 * logits[2].norm()
    torch.testing.assert_close(run(0), first, **{"rtol": 0, "atol": 0} if DEVICE == "cpu" else {})


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_recomputation_repeats_the_choices_of_its_forward_pass(use_reentrant, monkeypatch):
    """Between the two, the padding is found unread, and the check of int8 changes its mind."""
    verdicts = iter([True, False] * 4)
    monkeypatch.setattr(rounding.RoundingCheck, "allows_int8", lambda *_: next(verdicts))
    quick, given, seen = tabs.speed_up(model_of(dropout=0.1).bert), batch(0, LENGTHS), []
    quick.register_forward_hook(lambda _, __, output: seen.append(output[0].detach()), always_call=True)

    def loss(scale):
        states = quick(given["input_ids"], given["attention_mask"])[0]
        return (scale * states[given["attention_mask"] > 0]).sin().sum()

    losses = [checkpoint(loss, torch.ones(1, requires_grad=True), use_reentrant=use_reentrant) for _ in range(2)]
    for each in losses:
        each.backward()
    torch.testing.assert_close(seen[2:], seen[:2], rtol=0, atol=0)
    assert tabs.savings(quick).calls == 2


@pytest.mark.parametrize("family", ["bert", "modernbert"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_ruined_weight_reaches_the_loss_and_the_gradients(family, value):
    gradient(quick := tabs.speed_up(model_of(family).to(DEVICE)))
    for name in [name for name, part in quick.named_parameters() if "layer" in name and part.dim() == 2]:
        broken = copy.deepcopy(quick)
        broken.get_parameter(name).data[3, 5] = value
        _, loss, gradients = outcome(broken, batch(0, LENGTHS, device=DEVICE))
        assert not loss.isfinite() and not gradients[name].isfinite().all(), name


def test_an_overflow_in_one_row_reaches_every_layer():
    def loss(model, given):
        return uneven_loss(model, given) + torch.inf * model(**given).logits[1, 1, 0]

    gradient(quick := tabs.speed_up(model_of().to(DEVICE)))
    gradient(quick, loss)
    assert not any(part.grad.isfinite().all() for part in quick.parameters())


@pytest.mark.parametrize("family", ["bert", "modernbert", "deberta-v2"])
@pytest.mark.parametrize("select", ["none", "auto"])
def test_a_second_derivative_is_right_or_raises(family, select):
    def curvature(model):
        weights = list(model.parameters())
        slopes = torch.autograd.grad(model(**batch()).loss, weights, create_graph=True)
        return torch.autograd.grad(sum(part.square().sum() for part in slopes), weights)

    plain = model_of(family, attn_implementation="eager")
    gradient(quick := tabs.speed_up(copy.deepcopy(plain), select), device="cpu")
    try:
        found = curvature(quick)
    except RuntimeError as error:
        assert "no second derivative" in str(error)
    else:
        torch.testing.assert_close(found, curvature(plain), rtol=1e-3, atol=1e-5)


def moved_by_rounding(quick, plain):
    """The training pass's last hidden states beside the exact ones, with the same dropout."""
    given, found = batch(0, LENGTHS), []
    for model in (quick, plain):
        torch.manual_seed(0)
        found.append(model.base_model(given["input_ids"], given["attention_mask"])[0][given["attention_mask"] > 0])
    return ((found[0] - found[1]).norm() / found[1].norm()).item()


def rounding_twins(**options):
    both = [tabs.speed_up(model_of(**options), select) for select in ("auto", "none")]
    for model in both:
        gradient(model, device="cpu")
    return both


@needs_int8
@pytest.mark.parametrize("family", ["bert", "modernbert", "deberta-v2"])
def test_the_int8_pass_stays_within_its_bound(family):
    quick, exact = rounding_twins(family=family)
    assert 1e-4 < moved_by_rounding(quick, exact) < 0.02
    mean, wanted = (
        torch.stack([gradient(quick, device="cpu") for _ in range(60)]).mean(dim=0),
        gradient(exact, device="cpu"),
    )
    assert (mean - wanted).norm() < 0.05 * wanted.norm()


@needs_int8
def test_int8_may_move_more_only_beside_a_dropout_that_moves_four_times_as_much():
    assert 0.02 < moved_by_rounding(*rounding_twins(initializer_range=0.35, dropout=0.1)) < 0.2
    quick, exact = rounding_twins(initializer_range=0.35)
    assert moved_by_rounding(quick, exact) < 1e-5
    assert "not in int8" in str(tabs.savings(quick))


@needs_int8
def test_the_check_of_int8_is_repeated():
    quick, exact = rounding_twins()
    for model in (quick, exact):
        model.load_state_dict(model_of(initializer_range=0.35).state_dict())
    moved = [moved_by_rounding(quick, exact) for _ in range(100)]
    assert moved[0] > 0.02 and moved[-1] < 1e-5


def test_the_check_of_int8_leaves_a_cache_and_weights_of_mixed_types_alone():
    plain = transformers.AutoModelForCausalLM.from_config(model_of("llama").config).train()
    options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True, "do_sample": False}
    found = [
        each.generate(batch()["input_ids"][:1], **options).logits
        for each in (tabs.speed_up(copy.deepcopy(plain)), plain)
    ]
    torch.testing.assert_close(*found)

    mixed = model_of()
    for layer in mixed.bert.encoder.layer:
        layer.intermediate.bfloat16()
    with torch.autocast("cpu"):
        assert gradient(tabs.speed_up(mixed), device="cpu").isfinite().all()


def test_a_pass_with_gradients_repeats_the_one_without_from_the_same_random_state():
    quick, given = tabs.speed_up(model_of(dropout=0.1)), batch(0, LENGTHS)
    torch.manual_seed(0)
    with torch.no_grad():
        first = quick(**given).loss
    gradient(quick, device="cpu")
    torch.manual_seed(0)
    assert quick(**given).loss == first
