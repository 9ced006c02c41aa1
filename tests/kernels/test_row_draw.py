"""The draw of rows in the backward pass, held to its reference and to its definition."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tabs_kernels import encoder
from tabs_kernels.encoder import RowDraw, plain_torch, reference

native = pytest.importorskip("tabs_kernels.native", exc_type=ImportError)


@pytest.fixture(params=["torch", *native.INSTRUCTION_SETS])
def row_weights(request, monkeypatch):
    if request.param == "torch":
        return plain_torch.row_weights
    monkeypatch.setenv("TABS_CPU_ISA", request.param)
    return encoder.row_weights


def uneven_rows(rows, width=32, spread=2.0, seed=0):
    """A fifth of them are zero."""
    torch.manual_seed(seed)
    return torch.randn(rows, width) * (spread * torch.randn(rows, 1)).exp() * (torch.rand(rows, 1) > 0.2)


@pytest.mark.slow
@settings(max_examples=30)
@given(
    st.builds(uneven_rows, st.integers(1, 90), st.sampled_from([16, 48]), st.floats(0, 4), st.integers(0, 999)),
    st.sampled_from([torch.float32, torch.bfloat16]),
    st.sampled_from([1e-30, 1.0, 1e25]),
    st.builds(RowDraw, st.floats(0.001, 0.5), st.floats(0.01, 0.99)),
)
def test_it_draws_the_references_rows(row_weights, rows, dtype, scale, draw):
    gradient = (rows * scale).to(dtype)
    torch.testing.assert_close(row_weights(gradient, draw), reference.row_weights(gradient, draw), rtol=1e-6, atol=0)


def test_the_mean_weight_is_one_and_the_added_variance_is_at_its_bound(row_weights):
    gradient = uneven_rows(60, spread=1.0)
    weights = torch.stack([row_weights(gradient, RowDraw(0.05, (at + 0.5) / 2000)) for at in range(2000)]).double()
    squares = gradient.double().square().sum(dim=1)
    torch.testing.assert_close(weights.mean(dim=0), (squares > 0).double(), rtol=0.02, atol=0)
    spared = 1 - (weights[:, squares > 0] > 0).double().mean()
    assert 0.85 < weights.var(dim=0) @ squares / (0.05 * spared * squares.sum()) <= 1  # the levels are 4% apart
    counts = (weights > 0).sum(dim=1)
    assert counts.max() - counts.min() <= 1


def test_rows_that_were_just_drawn_are_not_drawn_again(row_weights):
    draw, gradient = RowDraw(0.02, 0.5), uneven_rows(400, spread=1.5)
    weights = row_weights(gradient, draw)
    assert torch.equal(row_weights(gradient * weights[:, None], draw), (weights > 0).float())


@pytest.mark.parametrize("value", [0, torch.nan, torch.inf])
def test_a_gradient_that_is_zero_or_not_finite_keeps_every_nonzero_row(row_weights, value):
    gradient = uneven_rows(40) * (value != 0)
    gradient[3, 1] = value
    assert torch.equal(row_weights(gradient, RowDraw(0.05, 0.5)), (gradient != 0).any(dim=1).float())


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"gradient of shape \[16\]"):
        encoder.row_weights(torch.ones(16), RowDraw(0.05, 0.5))
    with pytest.raises(ValueError, match="offset=1"):
        encoder.row_weights(torch.ones(2, 16), RowDraw(0.05, 1))
