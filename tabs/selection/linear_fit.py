"""Fits a classifier to frozen features, so that the first steps need not bend the encoder to a random one."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tabs.selection.distributed import World

FITTED_WORDS = 4000  # labelled words that the fit reads
_RIDGE = 2e-3  # keeps the weights finite where the words can be separated without an error
_ITERATIONS = 40  # a rough fit will do, since training goes on from it


def fit_linear(classifier: nn.Linear, features: Tensor, labels: Tensor) -> list[Tensor]:
    """Returns new values for the classifier's parameters, by ridge logistic regression on `[words, hidden]`."""
    fitted = [torch.zeros_like(part, dtype=torch.float32, requires_grad=True) for part in classifier.parameters()]
    solver = torch.optim.LBFGS(fitted, max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def misfit() -> Tensor:
        solver.zero_grad()
        # The bias is penalised too, or it would fall without limit for a tag that the sample lacks.
        penalty = _RIDGE * sum(part.square().sum() for part in fitted)
        loss = functional.cross_entropy(functional.linear(features, *fitted), labels) + penalty
        loss.backward()
        return loss

    solver.step(misfit)
    return [part.detach() for part in fitted]


def set_weights(classifier: nn.Linear, weights: list[Tensor], world: World) -> None:
    """Copies the first process's `weights` into the classifier of every process."""
    shared = world.from_first([part.cpu() for part in weights])
    with torch.no_grad():
        for parameter, value in zip(classifier.parameters(), shared, strict=True):
            parameter.copy_(value)
