"""The rounding bound holds at any width and scale, also where the errors all have one sign."""

import math

import pytest
import torch

from tabs_kernels.vote import check, reference
from tabs_kernels.vote.cases import Case
from tabs_kernels.vote.problem import UNIT_ROUNDING
from tabs_kernels.vote.rounding import ROUNDING
from tests.kernels.backends import GPU, TRITON_MARKS, host_runners, run_triton

RUNNERS = [*host_runners(), pytest.param(run_triton, id="triton", marks=TRITON_MARKS)]


def faults(run, problem):
    comparison = check.compare(problem, run(problem))
    assert comparison.near_ties <= comparison.tokens // 4  # or the bound would excuse anything
    return comparison.faults


def lost_terms(hidden, **options):
    """Class 1's first terms are so large that float32 drops each later one. With those it leads by 1.5 bounds."""
    problem = Case("", (2,), hidden, classes=2, n_samples=3, bias=False, **options).problem()
    large = min(16, hidden // 128)
    mu = torch.zeros(2, hidden)
    mu[1], mu[:, :large] = 0.99 * UNIT_ROUNDING, 1
    mu[0, 0] += mu[1, large:].double().sum() - 1.5 * large * ROUNDING
    return problem._replace(features=torch.ones(2, hidden), mu=mu, rho=torch.full_like(mu, -60))


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNNERS)
@pytest.mark.parametrize("hidden", [128, 1024, 8192])
@pytest.mark.parametrize("sample_logits", [False, True])
def test_small_terms_after_large_ones_count(run, hidden, sample_logits):
    if run is run_triton and hidden > 1024 and not GPU:
        pytest.skip("the interpreter pays for each block")
    problem = lost_terms(hidden, sample_logits=sample_logits)
    assert reference.run(problem).labels.tolist() == [1, 1]
    assert faults(run, problem) == []


@pytest.mark.parametrize("run", host_runners())
@pytest.mark.parametrize("sample_logits", [False, True])
@pytest.mark.parametrize("hidden", [1024, 8192])
@pytest.mark.slow
def test_draws_count_where_equal_terms_round_one_way(run, hidden, sample_logits):
    """The noise is some hundred bounds wide, so a few draws come close, and the means' errors would decide them."""
    problem = Case("", (300,), hidden, 3, n_samples=8, bias=False, sample_logits=sample_logits).problem()
    features = torch.linspace(1, 2, 300)[:, None].expand(-1, hidden).contiguous()
    mu = torch.tensor([[0.7], [0.70001], [0.69999]]).expand(-1, hidden).contiguous()
    rho = torch.full_like(mu, math.log(60 * ROUNDING * math.sqrt(hidden)))
    assert faults(run, problem._replace(features=features, mu=mu, rho=rho)) == []


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNNERS)
@pytest.mark.parametrize("sample_logits", [False, True])
def test_any_scale_of_features_and_weights(run, sample_logits):
    """Squares of these overflow or underflow in float32, though the logits do not."""
    problem = Case("", (12, 9), 24, classes=4, n_samples=9, noise=1.0, sample_logits=sample_logits).problem()
    scales = [(1e30, 1), (1e-30, 1), (1, 1e30), (1, 1e-30), (1e30, 1e-30), (1e-30, 1e30), (1e18, 1e-25), (1e12, 1e12)]
    for of_features, of_weights in [*scales, (1e-12, 1e-12), (3e37, 1), (1e18, 1e19)]:
        of_logits = of_features * of_weights
        scaled = problem._replace(
            features=problem.features * of_features,
            mu=problem.mu * of_weights,
            rho=rho_times(problem.rho, of_weights),
            bias_mu=problem.bias_mu * of_logits,
            bias_rho=rho_times(problem.bias_rho, of_logits),
        )
        found = check.compare(scaled, run(scaled))
        assert found.faults == [], (of_features, of_weights)
        assert found.near_ties <= 1 or of_logits > 1e36


@pytest.mark.parametrize("run", host_runners())
@pytest.mark.parametrize("screen", [True, False])
@pytest.mark.parametrize("uneven", ["neither", "features", "sigma"])
def test_draws_in_integers_leave_close_calls_to_float64(run, screen, uneven):
    """The noise drowns the means, so many draws are close. One large feature or σ makes the others' steps coarse."""
    problem = Case("", (20,) * 30, 200, classes=9, noise=30.0, screen=screen).problem()
    features, rho = problem.features.clone(), problem.rho.clone()
    if uneven != "neither":
        features[:, 7] = 300 * features.norm(dim=1) if uneven == "features" else 0
        rho[:, 7] = -torch.inf if uneven == "features" else 300 * torch.nn.functional.softplus(rho).max()
    mu = problem.mu.index_fill(1, torch.tensor([7]), 0)
    assert faults(run, problem._replace(features=features, mu=mu, rho=rho)) == []


def rho_times(rho, scale):
    sigma = torch.nn.functional.softplus(rho.double()) * scale
    return torch.where(sigma > 30, sigma, sigma.expm1().log()).float()


@pytest.mark.parametrize("hidden", [8, 1024, 8192])
def test_the_bound_is_the_same_at_every_width(hidden):
    problem = Case("", (1,), hidden, classes=2, bias=False).problem()._replace(features=torch.ones(1, hidden))
    for gap, excused in ((0.9 * 2**-18, True), (1.1 * 2**-18, False)):
        mu = torch.tensor([[1.0], [1 + gap]]).expand(2, hidden)
        close = problem._replace(mu=mu, rho=torch.full_like(mu, -40))
        assert (check.compare(close, reference.run(close._replace(mu=mu.flip(0)))).faults == []) == excused
