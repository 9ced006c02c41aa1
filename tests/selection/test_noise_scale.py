"""How far the draws of `auto`'s teacher move a logit."""

import pytest
import torch

import tabs
from tabs.selection import scorer
from tabs.selection.distributed import Streams, World
from tabs.selection.policies.auto import FIRST_NOISE, LAST_NOISE, CentredScorer
from tabs.selection.timing import Stopwatch


@pytest.mark.parametrize(("hidden", "scale"), [(8, 0.01), (64, 1.0), (256, 300.0)])
@pytest.mark.parametrize(("step", "noise"), [(0, FIRST_NOISE), (5000, LAST_NOISE)])
def test_the_noise_has_one_size_whatever_the_features_and_padding(hidden, scale, step, noise, monkeypatch):
    torch.manual_seed(0)
    head, calls = torch.nn.Linear(hidden, 40), []
    labels = torch.zeros(10, 20, dtype=torch.int64).masked_fill(torch.rand(10, 20) < 0.5, -100)
    features = (scale * torch.randn(10, 20, hidden)).where(labels[..., None] >= 0, 1e4)
    monkeypatch.setattr(
        scorer, "vote", lambda *given, **named: calls.append((given, named)) or tabs.vote(*given, **named)
    )
    setup = scorer.ScorerSetup(head, None, tabs.TeacherSettings(), 10, Streams(0), World())

    CentredScorer(setup, Stopwatch())(scorer.ModelOutputs(features, head(features).detach(), labels), step)

    (((_, mu, rho, _), named),) = calls
    assert torch.equal(mu, head.weight) and torch.equal(named["bias_mu"], head.bias)
    sigma = torch.nn.functional.softplus(torch.column_stack([rho, named["bias_rho"]]))
    rows = torch.nn.functional.pad(features[labels >= 0], (0, 1), value=1)
    moved = (sigma * tabs.noise(named["seed"], 64, 40, hidden)) @ rows.T
    assert moved.std().item() == pytest.approx(noise, rel=0.05)
