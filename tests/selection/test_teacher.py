import doctest
import runpy
from pathlib import Path

import pytest
import torch
from torch.distributions import Categorical, MixtureSameFamily, Normal

import tabs
from tabs import Teacher, TeacherSettings


@pytest.mark.parametrize("scale", [1e-3, 1.0, 40.0])
def test_loss_and_gradients_match_torch_distributions(scale):
    torch.manual_seed(0)
    settings = TeacherSettings(prior_pi=0.25)
    teacher = Teacher(6, 4, settings).double()
    teacher.mu.data.normal_(std=scale)
    teacher.rho.data.normal_(-6, 1)
    teacher.bias_mu.data.normal_(std=scale)
    features, labels = torch.randn(9, 6).double(), torch.randint(4, (9,))
    epsilon = torch.randn(2, 4, 7, generator=torch.Generator().manual_seed(5)).double()
    labels[3] = -100

    mu = torch.column_stack([teacher.mu, teacher.bias_mu])
    sigma = torch.column_stack([teacher.rho, teacher.bias_rho]).exp().log1p()
    scales = torch.tensor([settings.prior_wide, settings.prior_narrow], dtype=torch.float64)
    prior = MixtureSameFamily(Categorical(torch.tensor([0.25, 0.75]).double()), Normal(0 * scales, scales))
    wanted, labelled = 0, labels >= 0
    for w in mu + sigma * epsilon:
        likelihood = Categorical(logits=features[labelled] @ w[:, :-1].T + w[:, -1]).log_prob(labels[labelled]).sum()
        wanted += (0.1 * (Normal(mu, sigma).log_prob(w).sum() - prior.log_prob(w).sum()) - likelihood) / 2

    loss = teacher.loss(features, labels, share=0.1, generator=torch.Generator().manual_seed(5))
    parameters = list(teacher.parameters())
    torch.testing.assert_close(loss, wanted)
    torch.testing.assert_close(torch.autograd.grad(loss, parameters), torch.autograd.grad(wanted, parameters))


def test_the_prior_does_not_underflow_in_float32():
    teacher = Teacher(3, 2)
    teacher.mu.data.fill_(50)
    assert teacher.loss(torch.ones(1, 3), torch.tensor([0])).isfinite()


def test_it_learns_with_its_defaults_and_then_doubts_only_the_border():
    torch.manual_seed(0)
    features, teacher = torch.randn(600, 8), Teacher(8, 2)
    labels, optimizer = (features[:, 0] > 0).long(), torch.optim.Adam(teacher.parameters(), 0.05)
    for _ in range(150):
        optimizer.zero_grad()
        teacher.loss(features, labels).backward()
        optimizer.step()
    votes, distance = teacher.vote(features, labels, lengths=[1] * 600), features[:, 0].abs()
    assert votes.disagrees.float().mean() < 0.05
    assert votes.selected[distance < 0.05].float().mean() > 0.5
    assert not votes.selected[distance > 1].any()


def test_padding_is_left_out_whatever_it_holds():
    teacher, features, labels = Teacher(5, 3), torch.randn(4, 6, 5), torch.randint(3, (4, 6))
    mask = torch.rand(4, 6) < 0.6
    padded = (features.where(mask[..., None], torch.nan), labels.where(mask, 77), mask.long())
    losses = [
        teacher.loss(*given, generator=torch.Generator().manual_seed(0))
        for given in (padded, (features[mask], labels[mask]))
    ]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, teacher.mu) for loss in losses))
    assert teacher.loss(torch.zeros(0, 5), labels[0, :0]).isfinite()


@pytest.mark.parametrize("bias", [True, False])
def test_from_linear_copies_the_layer_and_scales_the_noise(bias):
    layer, features = torch.nn.Linear(16, 4, bias=bias), 30 * torch.randn(200, 16)
    teacher = Teacher.from_linear(layer, features)
    torch.testing.assert_close(teacher(features), layer(features))
    spread = torch.nn.functional.softplus(teacher.rho[0, 0]) * features.square().sum(dim=1).mean().sqrt()
    assert spread.item() == pytest.approx(1.2, rel=1e-3)
    assert teacher.mu.data_ptr() != layer.weight.data_ptr()
    assert Teacher.from_linear(layer).rho.unique().tolist() == [TeacherSettings().initial_rho]


def test_its_vote_is_the_kernels_with_the_settings_as_defaults():
    teacher = Teacher.from_linear(torch.nn.Linear(8, 3), settings=TeacherSettings(n_samples=7, initial_rho=-2))
    features, labels = torch.randn(30, 8), torch.randint(3, (30,))
    weights = dict(teacher.named_parameters())
    for options in ({}, {"n_samples": 9, "sampling": "logits", "seed": 4}):
        wanted = tabs.vote(features, student_labels=labels, lengths=[10, 20], **weights, **{"n_samples": 7} | options)
        assert all(map(torch.equal, teacher.vote(features, labels, lengths=[10, 20], **options), wanted))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Teacher(8, 1), "classes must be from 2 to 512, got 1"),
        (lambda: Teacher.from_linear(torch.nn.Tanh()), "layer must be a torch.nn.Linear, got Tanh"),
        (lambda: Teacher.from_linear(torch.nn.Linear(8, 3), torch.zeros(0, 8)), r"shape \[0, 8\] is empty"),
        (lambda: Teacher(8, 3).loss(torch.zeros(2, 7), torch.zeros(2).long()), r"features must .* got \[2, 7\]"),
        (lambda: Teacher(8, 3).loss(torch.zeros(2, 8), torch.zeros(3).long()), r"labels must .* got \[3\]"),
        (lambda: Teacher(8, 3).loss(torch.zeros(2, 8), torch.tensor([0, 3])), "from 0 to 2, or -100; got 3"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("name", ["Teacher", "CRF", "check_vote", "vote", "Votes", "Softmax", "Autoregressive"])
def test_docstring_examples_run(name):
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(getattr(tabs, name)):
        runner.run(example)
    assert runner.tries > runner.failures == 0


@pytest.mark.slow
def test_the_example_of_a_rule_learns_from_fewer_sentences():
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "own_rule.py"))
    assert len(names["chosen"]) < len(names["words"]) / 2
    assert names["accuracy"] > 0.95
