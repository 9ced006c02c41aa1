"""Fits a classifier to frozen features, so that the first steps need not bend the encoder to a random one."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tabs.selection.distributed import World

FITTED_WORDS = 4000  # enough for a fit
_RIDGE = 2e-3
_ITERATIONS = 40


def fit_linear(classifier: nn.Linear, features: Tensor, labels: Tensor) -> list[Tensor]:
    """A weight and perhaps a bias in the classifier's shapes, by ridge logistic regression on `[words, hidden]`."""
    fitted = [torch.zeros_like(part, dtype=torch.float32, requires_grad=True) for part in classifier.parameters()]
    solver = torch.optim.LBFGS(fitted, max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def misfit() -> Tensor:
        solver.zero_grad()
        # The bias too, or that of a tag which the sample lacks would fall for ever.
        penalty = _RIDGE * sum(part.square().sum() for part in fitted)
        loss = functional.cross_entropy(functional.linear(features, *fitted), labels) + penalty
        loss.backward()
        return loss

    solver.step(misfit)
    return [part.detach() for part in fitted]


def set_weights(classifier: nn.Linear, weights: list[Tensor], world: World) -> None:
    """Every process gets the first one's."""
    shared = world.from_first([part.cpu() for part in weights])
    with torch.no_grad():
        for parameter, value in zip(classifier.parameters(), shared, strict=True):
            parameter.copy_(value)
