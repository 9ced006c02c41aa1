import pytest
import torch

from tabs.encoder import matmul
from tabs.encoder.linear import Products, linear


def test_batches_of_any_size_fall_into_few_shapes_with_few_spare_rows():
    rows = {count: count + matmul.spare_rows(count, torch.ones(1).bfloat16()) for count in range(1, 4097)}
    assert len(set(rows.values())) <= 40
    assert all(0 <= padded - count < max(32, count / 8) for count, padded in rows.items())


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("values", [torch.empty(24, 33).T, torch.empty(33, 24), torch.empty(7, 24)])
def test_onednns_linear_layer_has_torchs_values_and_gradients(values, bias, monkeypatch):
    monkeypatch.setattr(matmul, "onednn_is_quicker", lambda: True)
    torch.manual_seed(0)
    layer, values = torch.nn.Linear(24, 40, bias), torch.randn_like(values).requires_grad_()
    ours, wanted = linear(values, matmul.Weights(layer.weight, layer.bias), Products()), layer(values)
    assert type(ours.grad_fn) is not type(wanted.grad_fn)
    torch.testing.assert_close(ours, wanted)
    for loss in (torch.sum, torch.linalg.norm):
        gradients = (
            torch.autograd.grad(loss(y), [values, *layer.parameters()], retain_graph=True) for y in (ours, wanted)
        )
        torch.testing.assert_close(*gradients)


def test_a_product_over_no_rows_is_zero_under_onednn_too(monkeypatch):
    monkeypatch.setattr(matmul, "onednn_is_quicker", lambda: True)
    assert torch.equal(matmul.product(torch.ones(64, 0), torch.ones(128, 0)), torch.zeros(64, 128))


def test_one_cast_for_many_layers_gives_the_results_and_gradients_of_autocast():
    torch.manual_seed(0)
    groups = [[torch.nn.Linear(8, 16) for _ in range(3)], [torch.nn.Linear(48, 8)]]
    values, parameters = torch.randn(5, 8).bfloat16(), [p for g in groups for layer in g for p in layer.parameters()]
    parts = [[getattr(layer, name) for layer in group] for group in groups for name in ("weight", "bias")]
    widen, narrow = matmul._cast_together(parts, torch.bfloat16)
    ours = linear(linear(values, widen, Products()), narrow, Products())
    with torch.autocast("cpu", torch.bfloat16):
        wanted = groups[1][0](torch.cat([layer(values) for layer in groups[0]], dim=1))
    torch.testing.assert_close(*([y, *torch.autograd.grad(y.sum(), parameters)] for y in (ours, wanted)))
