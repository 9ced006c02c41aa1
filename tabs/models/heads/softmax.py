"""The head that tags each token independently."""

import torch
from torch import Tensor

from tabs.models.batch import IGNORED
from tabs.models.heads.base import Head
from tabs.models.heads.costs import Costs
from tabs.models.heads.losses import TOKEN_LOSSES, token_losses


class Softmax(Head):
    """Tags each token independently of its neighbours, so it cannot enforce a scheme.

    Args:
        num_tags: the number of tags.
        labels, scheme: as for `tabs.CRF`, but they constrain nothing.

    Example:
        >>> import torch, tabs
        >>> tabs.Softmax(2).decode(torch.tensor([[[0.0, 1.0], [1.0, 0.0]]]), torch.tensor([[True, False]])).tolist()
        [[1, -100]]
    """

    losses = (*TOKEN_LOSSES,)

    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        mask = self._checked_mask(emissions, mask)
        return emissions.argmax(dim=2).where(mask, IGNORED)

    @torch.no_grad()
    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        mask = self._checked_mask(emissions, mask)
        return emissions.float().softmax(dim=2).where(mask[..., None], 0)

    def _losses(self, emissions: Tensor, tags: Tensor, mask: Tensor, kind: str, costs: Costs, n_best: int) -> Tensor:
        return token_losses(kind, emissions, tags, mask, costs)
