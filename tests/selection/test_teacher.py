import pytest
import torch
from torch.distributions import Categorical, MixtureSameFamily, Normal

from tabs import TeacherSettings
from tabs.selection.teacher import Teacher


@pytest.mark.parametrize("scale", [1e-3, 1.0, 40.0])
def test_loss_and_gradients_match_torch_distributions(scale):
    torch.manual_seed(0)
    settings = TeacherSettings(prior_pi=0.25)
    teacher = Teacher(4, 6, settings).double()
    teacher.mu.data.normal_(std=scale)
    teacher.rho.data.normal_(-6, 1)
    features, labels, epsilon = torch.randn(9, 6).double(), torch.randint(4, (9,)), torch.randn(2, 4, 7).double()
    labels[3] = -100

    sigma = teacher.rho.exp().log1p()
    scales = torch.tensor([settings.prior_wide, settings.prior_narrow], dtype=torch.float64)
    prior = MixtureSameFamily(Categorical(torch.tensor([0.25, 0.75]).double()), Normal(0 * scales, scales))
    wanted, labelled = 0, labels >= 0
    for w in teacher.mu + sigma * epsilon:
        likelihood = Categorical(logits=features[labelled] @ w[:, :-1].T + w[:, -1]).log_prob(labels[labelled]).sum()
        wanted += (0.1 * (Normal(teacher.mu, sigma).log_prob(w).sum() - prior.log_prob(w).sum()) - likelihood) / 2

    loss, parameters = teacher.loss(features, labels, epsilon, share=0.1), list(teacher.parameters())
    torch.testing.assert_close(loss, wanted)
    torch.testing.assert_close(torch.autograd.grad(loss, parameters), torch.autograd.grad(wanted, parameters))


def test_the_prior_does_not_underflow_in_float32():
    teacher = Teacher(2, 3, TeacherSettings())
    teacher.mu.data.fill_(50)
    assert teacher.loss(torch.ones(1, 3), torch.tensor([0]), torch.zeros(2, 2, 4), share=1).isfinite()
