"""What every head offers, and the checks on its arguments."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn

from tabs.data.schemes import allowed_steps
from tabs.errors import InputError
from tabs.models.batch import IGNORED
from tabs.models.heads.costs import Cost, Costs
from tabs_kernels.arguments import whole_number


class Head(nn.Module, ABC):
    """Batch first. Masked positions, and those whose tag is -100, are skipped.

    With `labels`, the tags' names in the order of their numbers, only sequences that `scheme` allows are possible.
    """

    losses: ClassVar[tuple[str, ...]]  # the kinds of loss that fit; the first is the likelihood
    _tag_axes: ClassVar[dict[str, tuple[int, ...]]] = {}  # each weight's axes that count tags
    penalties: Tensor | None  # [from, to], with a last row and column for the sentence's edge: 0 or -inf

    def __init__(self, num_tags: int, labels: Sequence[str] | None = None, scheme: str = "IOB2") -> None:
        super().__init__()
        self.num_tags = whole_number("num_tags", num_tags, 1)
        self.labels = None if labels is None else list(labels)
        self.scheme, penalties = scheme, None
        if labels is not None:
            if len(labels) != num_tags:
                raise InputError(f"labels has {len(labels)} names, but num_tags is {num_tags}")
            penalties = torch.tensor(allowed_steps(labels, scheme)).log()
        self.register_buffer("penalties", penalties, persistent=False)

    def loss(
        self,
        emissions: Tensor,
        tags: Tensor,
        mask: Tensor | None = None,
        kind: str | None = None,
        reduction: str = "sum",
        *,
        cost: Cost = "hamming",
        n_best: int = 8,
    ) -> Tensor:
        """The loss of the gold tags. Masked positions and tags of -100 are skipped.

        Args:
            emissions: `[batch, length, tags]`.
            tags, mask: `[batch, length]`.
            kind: one of the head's `losses`; by default its likelihood.
            reduction: "none", "sum", "mean" (over sentences) or "token_mean".
            cost: "hamming", "zero-one", "edit", "span-f1", a `[gold, predicted]` matrix, or a function of a gold and a
                predicted list of tag numbers.
            n_best: the length of the list, for the losses that search one.

        Returns:
            A scalar, or `[batch]` for "none".
        """
        kind = kind or self.losses[0]
        self.check_loss(kind)
        if reduction not in ("none", "sum", "mean", "token_mean"):
            raise InputError(f"reduction must be none, sum, mean or token_mean; got {reduction!r}")
        costs, n_best = Costs(cost, self.num_tags, self.labels), whole_number("n_best", n_best, 1)
        if kind == self.losses[0] and (fused := self._fused_loss(emissions, tags, mask, reduction, 1)) is not None:
            return fused
        mask = self._checked_mask(emissions, mask, tags)
        losses = self._losses(emissions, tags.long().contiguous(), mask, kind, costs, n_best)
        if reduction == "none":
            return losses
        if reduction == "sum":
            return losses.sum()
        return losses.sum() / (max(1, len(losses)) if reduction == "mean" else mask.sum().clamp(min=1))

    @abstractmethod
    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The best tags, `[batch, length]`, with -100 where masked."""

    @abstractmethod
    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """Each tag's probability, `[batch, length, tags]`, with 0 where masked. No gradient flows through it."""

    @abstractmethod
    def _losses(
        self, emissions: Tensor, tags: Tensor, mask: Tensor, kind: str, costs: Costs, n_best: int
    ) -> Tensor: ...

    def _fused_loss(
        self, emissions: Tensor, tags: Tensor, mask: Tensor | None, reduction: str, sign: float
    ) -> Tensor | None:
        """`sign` times the negative log-likelihood from a fused kernel, or None if none takes these arguments."""
        return None

    @classmethod
    def check_loss(cls, kind: str) -> None:
        if kind not in cls.losses:
            raise InputError(
                f"the loss {kind!r} does not fit the {cls.__name__} head, which takes {', '.join(cls.losses)}"
            )

    def _checked_mask(self, emissions: Tensor, mask: Tensor | None, tags: Tensor | None = None) -> Tensor:
        if not isinstance(emissions, Tensor) or not emissions.is_floating_point():
            raise InputError(
                f"emissions must be a floating-point tensor, got {getattr(emissions, 'dtype', type(emissions))}"
            )
        if emissions.dim() != 3 or emissions.shape[2] != self.num_tags:
            raise InputError(f"emissions must have shape [batch, length, {self.num_tags}], got {list(emissions.shape)}")
        shape = emissions.shape[:2]
        own = next(self.parameters(), emissions)
        if own.device != emissions.device:
            raise InputError(f"emissions is on device {emissions.device}, but the head is on {own.device}")
        for name, value in (("mask", mask), ("tags", tags)):
            if value is not None and (value.shape != shape or value.device != emissions.device):
                raise InputError(
                    f"{name} must have shape {list(shape)} on {emissions.device}, "
                    f"got {list(value.shape)} on {value.device}"
                )
        if tags is None:
            return emissions.new_ones(shape, dtype=torch.bool) if mask is None else mask.bool()
        if tags.is_floating_point():
            raise InputError(f"tags must hold integers, got {tags.dtype}")
        mask = tags != IGNORED if mask is None else mask.bool() & (tags != IGNORED)
        if tags.is_cpu:  # elsewhere, looking would make the host wait
            used = tags.numpy()[mask.numpy()]
            for tag in (used.min(initial=0), used.max(initial=0)):
                if not 0 <= tag < self.num_tags:
                    raise InputError(f"tags must be from 0 to {self.num_tags - 1}, or -100; got {tag}")
        return mask

    def _refuse_forbidden(self, losses: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        """Raises if the scheme forbids a gold path. On an accelerator, where that would stall, the loss is infinite."""
        if self.penalties is None or self.labels is None or not losses.is_cpu or losses.isfinite().all():
            return losses
        names, edge = [*self.labels, "the sentence's edge"], self.num_tags
        for row in (~losses.isfinite()).nonzero().flatten().tolist():
            path, positions = [edge, *tags[row, mask[row]].tolist(), edge], mask[row].nonzero().flatten().tolist()
            for at, (before, after) in enumerate(pairwise(path)):
                if self.penalties[before, after] < 0:
                    raise InputError(
                        f"the gold tags of sentence {row} go from {names[before]} to {names[after]} at position "
                        f"{positions[min(at, len(positions) - 1)]}, which {self.scheme} forbids"
                    )
        return losses
