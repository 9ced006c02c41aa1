import pytest
import torch
from torch import nn

from tabs.encoder.dropout import QuickDropout, use_quick_dropout


@pytest.mark.parametrize("p", [0.001, 0.1, 0.5, 0.9])
def test_each_place_in_the_random_bits_drops_its_share(p):
    torch.manual_seed(0)
    values = torch.ones(100_001, 4, requires_grad=True)
    out = QuickDropout(p)(values)
    out.sum().backward()
    assert ((out == 0).float().mean(dim=0) - p).abs().max() < 5 * (p * (1 - p) / len(values)) ** 0.5
    assert out.unique().tolist() == pytest.approx([0, 1 / (1 - p)], rel=1e-4)
    assert torch.equal(values.grad, out)


def test_it_replaces_torchs_and_rests_in_evaluation():
    model, values = nn.Sequential(nn.Sequential(nn.Dropout(0.5))).eval(), torch.ones(3, 7)
    use_quick_dropout(model)
    assert type(model[0][0]) is QuickDropout
    assert torch.equal(model(values), values)
    assert not torch.equal(model.train()(values), values)
