"""The linear-chain conditional random field."""

import warnings
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from tabs.errors import InputError
from tabs.models.heads.base import Head
from tabs.models.heads.costs import Costs
from tabs.models.heads.losses import SEQUENCE_LOSSES, sequence_losses
from tabs_kernels import crf as kernels
from tabs_kernels.arguments import whole_number
from tabs_kernels.backends import check_name
from tabs_kernels.crf import Potentials
from tabs_kernels.crf.likelihood import summed_loss
from tabs_kernels.crf.paths import n_best_paths, path_scores


class CRF(Head):
    """A linear-chain CRF, batch first. Its parameters have pytorch-crf's names, so that library's state dict loads.

    Args:
        num_tags: the number of tags.
        labels: their names, in order. Only sequences that `scheme` allows are then possible.
        scheme: such as "IOB2" or "BILOU".
        backend: "auto", "reference", "torch", "cpu" or "triton", as for `tabs.vote`.
        batch_first: True is accepted, also in pytorch-crf's second place. False is refused.

    Example:
        >>> import torch, tabs
        >>> crf = tabs.CRF(3, labels=["O", "B-PER", "I-PER"])
        >>> crf.decode(torch.tensor([[[0.0, 1.0, 2.0], [0.0, 1.0, 2.0]]])).tolist()  # I-PER cannot come first
        [[1, 2]]
    """

    losses = ("nll", *SEQUENCE_LOSSES)
    _tag_axes: ClassVar = {"start_transitions": (0,), "end_transitions": (0,), "transitions": (0, 1)}
    batch_first = True
    _order_was_stated = False

    def __init__(
        self,
        num_tags: int,
        labels: Sequence[str] | bool | None = None,
        scheme: str = "IOB2",
        *,
        backend: str = "auto",
        batch_first: bool | None = None,
    ) -> None:
        if isinstance(labels, bool):
            labels, batch_first = None, labels
        if batch_first is not None and not batch_first:
            raise InputError(
                "batch_first=False is not supported: pass batch_first=True, and emissions of shape "
                "[batch, length, tags], as emissions.transpose(0, 1) gives"
            )
        super().__init__(num_tags, labels, scheme)
        check_name(backend)
        self.backend, self._order_was_stated = backend, bool(batch_first)
        self.start_transitions = nn.Parameter(torch.zeros(num_tags))
        self.end_transitions = nn.Parameter(torch.zeros(num_tags))
        self.transitions = nn.Parameter(torch.zeros(num_tags, num_tags))  # [from, to]

    def forward(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum") -> Tensor:
        """The log-likelihood of the tags, as pytorch-crf gives it: the negative of `loss`.

        Args:
            emissions: `[batch, length, tags]`.
            tags: `[batch, length]`.
            mask: `[batch, length]`, bool or integers, false where a position is skipped.
            reduction: "none", "sum", "mean" (over sentences) or "token_mean".

        Returns:
            A scalar, or `[batch]` for "none".

        Example:
            >>> import torch, tabs
            >>> crf = tabs.CRF(5, batch_first=True)
            >>> loss = -crf(torch.randn(2, 7, 5), torch.randint(5, (2, 7)), reduction="mean")
            >>> loss.backward()
        """
        if not self._order_was_stated:  # the shapes cannot tell which axis is the batch
            warnings.warn(
                "tabs.CRF reads [batch, length, tags], where pytorch-crf by default reads [length, batch, tags]; "
                "build it with batch_first=True to confirm",
                stacklevel=4,
            )
        fused = self._fused_loss(emissions, tags, mask, reduction, -1)
        return -self.loss(emissions, tags, mask, "nll", reduction) if fused is None else fused

    @torch.no_grad()
    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        return kernels.best_paths(self._checked(emissions, mask), backend=self.backend)

    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        return kernels.marginals(self._checked(emissions, mask), self.backend)

    def log_partition(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The log of the sum over all paths, `[batch]`. It is differentiable."""
        return kernels.log_partition(self._checked(emissions, mask), None, self.backend)

    def n_best(self, emissions: Tensor, n: int, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The paths `[batch, n, length]` and their scores, best first. Where there are too few: -100 and -inf."""
        return n_best_paths(self._checked(emissions, mask), whole_number("n", n, 1))

    def _fused_loss(
        self, emissions: Tensor, tags: Tensor, mask: Tensor | None, reduction: str, sign: float
    ) -> Tensor | None:
        if self.backend not in ("auto", "cpu"):
            return None
        scores = (emissions, self.transitions, self.start_transitions, self.end_transitions)
        return summed_loss(scores, tags, mask, self.penalties, reduction, sign)

    def _losses(self, emissions: Tensor, tags: Tensor, mask: Tensor, kind: str, costs: Costs, n_best: int) -> Tensor:
        potentials = self._potentials(emissions, mask)
        if kind == "nll":
            return self._refuse_forbidden(kernels.log_partition(potentials, tags, self.backend), tags, mask)
        if kind == "perceptron":
            rivals = kernels.best_paths(potentials, backend=self.backend)[:, None]
        elif kind == "hinge" and costs.decomposes:
            rivals = kernels.best_paths(potentials, tags, costs.matrix(self.transitions), self.backend)[:, None]
        else:  # under zero-one, the best path other than the gold one is among the best two
            rivals, _ = n_best_paths(potentials, 2 if (kind, costs.name) == ("hinge", "zero-one") else n_best)
        losses = sequence_losses(kind, lambda paths: path_scores(potentials, paths), rivals, tags, mask, costs)
        return self._refuse_forbidden(losses, tags, mask)

    def _checked(self, emissions: Tensor, mask: Tensor | None) -> Potentials:
        return self._potentials(emissions, self._checked_mask(emissions, mask))

    def _potentials(self, emissions: Tensor, mask: Tensor) -> Potentials:
        potentials = Potentials(emissions, self.transitions, self.start_transitions, self.end_transitions, mask).plain()
        if self.penalties is None:
            return potentials
        steps, first, last = self.penalties[:-1, :-1], self.penalties[-1, :-1], self.penalties[:-1, -1]
        return potentials._replace(
            transitions=potentials.transitions + steps, start=potentials.start + first, end=potentials.end + last
        )
