"""A locally normalised tagger that is fed its own previous tags."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from tabs.errors import InputError
from tabs.models.batch import IGNORED
from tabs.models.heads.base import Head
from tabs.models.heads.costs import Costs
from tabs.models.heads.losses import SEQUENCE_LOSSES, TOKEN_LOSSES, sequence_losses, token_losses
from tabs_kernels.arguments import whole_number
from tabs_kernels.crf.reference import previous_tags

_HIDDEN = 32  # the width of the layer that mixes the emissions with the two tags before


class Autoregressive(Head):
    """P(tag | emissions here, the two tags before).

    In training, each previous tag is the model's own sample with probability `sampling_rate` (scheduled sampling), and
    otherwise the gold one (teacher forcing).

    Args:
        num_tags, labels, scheme: as for `tabs.CRF`.
        beam: the width of the search; 1 decodes greedily.

    Example:
        >>> import torch, tabs
        >>> head = tabs.Autoregressive(3, labels=["O", "B-PER", "I-PER"])
        >>> head.decode(torch.tensor([[[0.0, 1.0, 2.0], [0.0, 1.0, 2.0]]])).tolist()
        [[1, 2]]
    """

    losses = (*TOKEN_LOSSES, *SEQUENCE_LOSSES)
    _tag_axes: ClassVar = {"transitions": (0, 1), "history": (1,), "reader.weight": (1,), "writer.weight": (0,)}

    def __init__(
        self, num_tags: int, labels: Sequence[str] | None = None, scheme: str = "IOB2", *, beam: int = 4
    ) -> None:
        super().__init__(num_tags, labels, scheme)
        self.beam, self.sampling_rate, self._uses_oracle = whole_number("beam", beam, 1), 0.0, False
        # Tag number num_tags stands for the sentence's start.
        self.transitions = nn.Parameter(torch.zeros(num_tags + 1, num_tags))
        self.history = nn.Parameter(0.5 * torch.randn(2, num_tags + 1, _HIDDEN))
        self.reader, self.writer = nn.Linear(num_tags, _HIDDEN), nn.Linear(_HIDDEN, num_tags, bias=False)
        nn.init.zeros_(self.writer.weight)

    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.n_best(emissions, self.beam, mask)[0][:, 0]

    @torch.no_grad()
    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """Each tag's probability at each position, given the decoded tags before it."""
        mask = self._checked_mask(emissions, mask)
        emissions = self._cleaned(emissions, mask)
        scores = self._scores_along(emissions, self.decode(emissions, mask)[:, None], mask)[:, 0]
        return scores.softmax(dim=2) * mask[..., None]

    @torch.no_grad()
    def n_best(self, emissions: Tensor, n: int, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Beam search: paths `[batch, n, length]` and their log-probabilities, padded with -100 and -inf."""
        mask = self._checked_mask(emissions, mask)
        emissions = self._cleaned(emissions, mask)
        (batch, length), last = mask.shape, _last_positions(mask)
        totals = emissions.new_full((batch, whole_number("n", n, 1)), -torch.inf)
        totals[:, 0] = 0
        before = earlier = torch.full_like(totals, self.num_tags, dtype=torch.int64)
        staying, steps = torch.arange(n, device=mask.device), []
        for at in range(length):
            scores = self._scores(emissions[:, at, None], before, earlier, last[:, at, None], constrained=True)
            log_probabilities = scores.log_softmax(dim=2).nan_to_num(-torch.inf, neginf=-torch.inf)
            best, index = (totals[..., None] + log_probabilities).flatten(1).topk(n)
            here = mask[:, at, None]
            parent, tag = (index // self.num_tags).where(here, staying), (index % self.num_tags).where(here, IGNORED)
            totals = best.where(here, totals)
            before, earlier = tag.where(here, before), before.gather(1, parent).where(here, earlier)
            steps.append((parent, tag))
        paths, beam = mask.new_empty((batch, n, length), dtype=torch.int64), staying.expand(batch, n)
        for at, (parent, tag) in reversed(list(enumerate(steps))):
            paths[:, :, at], beam = tag.gather(1, beam), parent.gather(1, beam)
        return paths.masked_fill((totals == -torch.inf)[..., None] & (staying > 0)[:, None], IGNORED), totals

    def use_dynamic_oracle(self) -> None:
        """From now on, the target after a sampled mistake is the tag that is best for entity F1 from there."""
        if self.labels is None or self.scheme != "IOB2" or "O" not in self.labels:
            raise InputError("the dynamic oracle needs entity tags in IOB2, with O among them")
        self._uses_oracle = True

    def oracle(self, gold: Tensor, before: Tensor) -> Tensor:
        """An I- tag that cannot follow `before` belongs to an entity that is already lost. B- would add a false one."""
        assert self.penalties is not None and self.labels is not None
        return gold.where(self.penalties[before, gold] == 0, self.labels.index("O"))

    def _losses(self, emissions: Tensor, tags: Tensor, mask: Tensor, kind: str, costs: Costs, n_best: int) -> Tensor:
        emissions, tags = self._cleaned(emissions, mask), tags.where(mask, 0)
        if kind in SEQUENCE_LOSSES:

            def score(paths: Tensor) -> Tensor:
                log_probabilities = self._scores_along(emissions, paths, mask).log_softmax(dim=3)
                chosen = log_probabilities.gather(3, paths.clamp(min=0)[..., None])
                return chosen.squeeze(3).where(mask[:, None], 0).sum(dim=2)

            losses = sequence_losses(kind, score, self.n_best(emissions, n_best, mask)[0], tags, mask, costs)
            return self._refuse_forbidden(losses, tags, mask)

        fed, targets = self._roll_in(emissions, tags, mask) if self.training and self.sampling_rate else (tags, tags)
        # After a mistake the gold tag may be one that the scheme forbids; without an oracle it must stay possible.
        scores = self._scores_along(emissions, fed[:, None], mask, constrained=fed is tags or self._uses_oracle)
        return self._refuse_forbidden(token_losses(kind, scores[:, 0], targets, mask, costs), tags, mask)

    @torch.no_grad()
    def _roll_in(self, emissions: Tensor, gold: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Scheduled sampling: returns the tags to feed as history, and the targets."""
        fed, targets, last = gold.clone(), gold.clone(), _last_positions(mask)
        own = torch.rand(gold.shape, device=gold.device) < self.sampling_rate
        gumbel = -torch.empty_like(emissions).exponential_().clamp(min=1e-30).log()
        before = earlier = gold.new_full((len(gold),), self.num_tags)
        for at in range(gold.shape[1]):
            if self._uses_oracle:
                targets[:, at] = self.oracle(gold[:, at], before)
            scores = self._scores(emissions[:, at], before, earlier, last[:, at], constrained=True)
            fed[:, at] = (scores + gumbel[:, at]).argmax(dim=1).where(own[:, at], targets[:, at])
            before, earlier = fed[:, at].where(mask[:, at], before), before.where(mask[:, at], earlier)
        return fed, targets

    def _scores_along(self, emissions: Tensor, paths: Tensor, mask: Tensor, constrained: bool = True) -> Tensor:
        """`[batch, paths, length, tags]`: the scores at each position, given each path's tags before it."""
        before = previous_tags(paths.clamp(min=0), mask, self.num_tags)[..., :-1]
        earlier = previous_tags(before, mask, self.num_tags)[..., :-1]
        return self._scores(emissions[:, None], before, earlier, _last_positions(mask)[:, None], constrained)

    def _scores(self, emissions: Tensor, before: Tensor, earlier: Tensor, is_last: Tensor, constrained: bool) -> Tensor:
        lookup = nn.functional.embedding
        hidden = (self.reader(emissions) + lookup(before, self.history[0]) + lookup(earlier, self.history[1])).tanh()
        scores = emissions + lookup(before, self.transitions) + self.writer(hidden)
        if constrained and self.penalties is not None:
            return scores + self.penalties[before, :-1] + self.penalties[:-1, -1].where(is_last[..., None], 0)
        return scores

    def _cleaned(self, emissions: Tensor, mask: Tensor) -> Tensor:
        return emissions.where(mask[..., None], 0).to(self.transitions.dtype)


def _last_positions(mask: Tensor) -> Tensor:
    return mask & (mask.cumsum(dim=1) == mask.sum(dim=1, keepdim=True))
