"""The Triton draw of rows. Without a GPU, Triton's interpreter runs it."""

import pytest
import torch

from tabs_kernels.encoder import RowDraw, draw_by_count, reference

triton_launch = pytest.importorskip("tabs_kernels.encoder.triton_launch", exc_type=ImportError)
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
DRAW = RowDraw(0.05, 0.3)
pytestmark = pytest.mark.slow


def uneven_rows(rows=50, width=24):
    torch.manual_seed(0)
    return torch.randn(rows, width) * torch.randn(rows, 1).exp() * (torch.rand(rows, 1) > 0.2)


def drawn(gradient, count, draw=DRAW):
    return [part.cpu() for part in draw_by_count(gradient.to(DEVICE), draw, count)]


def put_back(gradient, count, draw=DRAW):
    weighted, rows, _ = drawn(gradient, count, draw)
    return torch.zeros_like(gradient).index_add_(0, rows, weighted)


def test_it_passes_the_check_of_its_first_use():
    assert triton_launch.self_check(DEVICE, torch.float16) == []


@pytest.mark.parametrize(("dtype", "scale"), [(torch.float32, 1e-30), (torch.float32, 1e25), (torch.bfloat16, 1)])
def test_it_follows_the_rule_and_the_check_sees_when_it_does_not(dtype, scale):
    gradient = (scale * uneven_rows()).to(dtype)
    weighted, rows, needed = drawn(gradient, 16)
    assert reference.faults_of_draw_by_count(gradient, DRAW, weighted, rows, needed) == []
    for wrong in ((gradient[rows], rows, needed), (weighted, rows.flip(0), needed), (weighted, rows, needed / 2)):
        assert reference.faults_of_draw_by_count(gradient, DRAW, *wrong)


def test_each_row_is_drawn_as_often_as_its_weight_says_even_with_far_too_few_slots():
    gradient, offsets = torch.tensor([[3.0], [-4.0], [5.0]]), 6
    weights = torch.cat([put_back(gradient, 1, RowDraw(0.05, at / offsets)) / gradient for at in range(offsets)], dim=1)
    assert weights.any(dim=1).all()
    assert (((weights > 0).sum(dim=1) - offsets / weights.amax(dim=1)).abs() < 1).all()


@pytest.mark.parametrize("rows", [1, 50])
def test_with_slots_for_all_it_is_exact(rows):
    assert torch.equal(put_back(uneven_rows(rows), rows), uneven_rows(rows))


def test_zeros_stay_zeros_and_an_overflow_shows():
    assert not any(part.any() for part in drawn(torch.zeros(9, 8), 4))
    for value in (torch.inf, torch.nan):
        gradient = uneven_rows()
        gradient[7, 3] = value
        weighted, rows, needed = drawn(gradient, 4)
        assert weighted.isnan().all() and not rows.any() and needed == 1
