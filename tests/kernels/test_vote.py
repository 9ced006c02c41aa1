"""What the public function promises, on every back end. `make gpu-check` runs this file too."""

import pytest
import torch

import tabs
from tabs_kernels.vote import cases, check
from tests.kernels.backends import ALL, FAST, host_runners, triton_runners, vote_on


def teacher(classes=3, hidden=8, rho=-1.0):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(classes, hidden, generator=generator), torch.full((classes, hidden), rho)


def features(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


@pytest.mark.slow
@pytest.mark.parametrize("run", host_runners() + triton_runners())
@pytest.mark.parametrize("case", cases.STANDARD, ids=lambda case: case.name)
def test_matches_the_reference(run, case):
    if case.sample_logits and getattr(run, "keywords", {}).get("source") == "uncached":
        pytest.skip("sampled logits have one kernel, which the cached run tests")
    problem = case.problem()
    comparison = check.compare(problem, run(problem))
    assert comparison.faults == []
    assert comparison.near_ties <= comparison.tokens // 20


@pytest.mark.parametrize("backend", ALL)
def test_draws_the_published_noise(backend):
    (mu, rho), h = teacher(), features(12, 8)
    bias_mu, bias_rho = torch.tensor([0.5, 0.0, -0.5]), torch.zeros(3)
    epsilon, softplus = tabs.noise(7, 16, 3, 8), torch.nn.functional.softplus
    weights, biases = mu + softplus(rho) * epsilon[..., :-1], bias_mu + softplus(bias_rho) * epsilon[..., -1]
    tags = (h @ weights.mT + biases[:, None]).argmax(dim=-1)

    votes = vote_on(backend, h, mu, rho, None, lengths=[5, 7], bias_mu=bias_mu, bias_rho=bias_rho, n_samples=16, seed=7)

    assert torch.equal(votes.labels, (h @ mu.T + bias_mu).argmax(dim=-1))
    assert torch.equal(votes.token_frequency, torch.nn.functional.one_hot(tags).sum(0).amax(-1) / 16)
    sequences = [part.unique(dim=0, return_counts=True)[1].max() / 16 for part in tags.split([5, 7], dim=1)]
    assert votes.frequency.tolist() == sequences
    assert votes.frequency[1] < votes.token_frequency[5:].min()  # so whole sequences were counted


@pytest.mark.parametrize("backend", ALL)
def test_ties_go_to_the_lowest_class(backend):
    mu = torch.zeros(21, 8)
    mu[[2, 3, 19]] = 1
    votes = vote_on(backend, torch.ones(4, 8), mu, torch.full_like(mu, -torch.inf), None, lengths=[4])
    assert votes.labels.tolist() == [2] * 4
    assert votes.frequency.tolist() == [1]


@pytest.mark.parametrize("backend", ALL)
def test_a_near_tie_in_half_precision_is_settled_in_fp32(backend):
    mu = torch.ones(2, 32)
    mu[1] += 2**-14
    for dtype in (torch.float32, torch.bfloat16):
        votes = vote_on(backend, torch.ones(1, 32, dtype=dtype), mu, torch.full_like(mu, -30), None, lengths=[1])
        assert votes.labels.tolist() == [1]


@pytest.mark.parametrize("backend", ALL)
def test_a_sentence_without_voters_is_not_selected(backend):
    mask = torch.tensor([[False, False], [True, False]])
    votes = vote_on(backend, features(2, 2, 8), *teacher(), torch.full((2, 2), 7), mask=mask)
    assert votes.selected.tolist() == [False, True]
    assert votes.frequency[0] == 1
    assert (votes.labels == -100).tolist() == (~mask).tolist()


@pytest.mark.parametrize("backend", ALL)
@pytest.mark.parametrize(
    ("shape", "lengths", "sentences"),
    [((0, 8), [], 0), ((0, 8), [0, 0], 2), ((0, 5, 8), None, 0), ((3, 0, 8), None, 3)],
)
def test_empty_input(backend, shape, lengths, sentences):
    votes = vote_on(backend, torch.zeros(shape), *teacher(), None, lengths=lengths)
    assert votes.labels.shape == shape[:-1]
    assert (votes.frequency.tolist(), votes.selected.tolist()) == ([1] * sentences, [False] * sentences)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ALL)
@pytest.mark.parametrize("sampling", ["weights", "logits"])
@pytest.mark.parametrize("where", ["features", "mu", "rho", "bias_mu", "bias_rho"])
def test_a_logit_that_is_not_finite_disagrees(backend, sampling, where):
    for value in (torch.nan, torch.inf):
        mu, rho = teacher(rho=-20.0)
        given = {
            "features": features(2, 8),
            "mu": mu,
            "rho": rho,
            "bias_mu": torch.zeros(3),
            "bias_rho": rho[:, 0].clone(),
        }
        given[where].view(-1)[-1] = value
        votes = vote_on(backend, **given, lengths=[1, 1], sampling=sampling)
        assert votes.selected.tolist() == votes.disagrees.tolist() == [where != "features", True]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ALL)
def test_the_threshold_is_strict_and_exact(backend):
    arguments = (features(200, 8), *teacher(), None)
    votes = vote_on(backend, *arguments, lengths=[2] * 100, n_samples=10, threshold=0.7)
    counts = (10 * votes.frequency).round()
    assert {6, 7, 8} <= set(counts.tolist())
    assert torch.equal(votes.selected, counts < 7)


@pytest.mark.slow
@pytest.mark.parametrize("backend", FAST)
@pytest.mark.parametrize("sampling", ["weights", "logits"])
def test_padding_changes_nothing(backend, sampling):
    h, mask = features(30, 9, 8), features(30, 9) > -0.5
    padded = vote_on(backend, h, *teacher(), None, mask=mask.long(), sampling=sampling)
    packed = vote_on(backend, h[mask], *teacher(), None, lengths=mask.sum(1).int(), sampling=sampling)
    assert torch.equal(padded.token_frequency[mask], packed.token_frequency)
    assert torch.equal(padded.frequency, packed.frequency)


@pytest.mark.slow
@pytest.mark.parametrize("backend", FAST)
def test_a_teacher_changed_in_place_is_not_served_from_the_last_call(backend):
    (mu, rho), h = teacher(), features(40, 8)
    for change in (lambda: None, lambda: rho[1].add_(1), lambda: mu.neg_(), lambda: rho.fill_(-9)):
        change()
        votes, wanted = (vote_on(name, h, mu, rho, None, lengths=[40]) for name in (backend, "reference"))
        assert torch.equal(votes.token_frequency, wanted.token_frequency)


@pytest.mark.parametrize("field", tabs.Votes._fields)
def test_the_comparison_sees_one_wrong_value(field):
    problem = cases.Case("").problem()
    votes = check.reference.run(problem)
    values = getattr(votes, field)
    values[0] = values[0] - 1 / 32 if values.is_floating_point() else not values[0]
    assert any(fault.startswith(f"{field} is wrong") for fault in check.compare(problem, votes).faults)
