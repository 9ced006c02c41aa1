"""`check_vote`: a back end beside the reference, on the user's own tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from tabs_kernels.arguments import signed_seed
from tabs_kernels.vote import check, dispatch, inputs, known_calls
from tabs_kernels.vote.api import vote
from tabs_kernels.vote.problem import Problem, Votes, problem_of

_PER_TOKEN, _PER_SENTENCE = Votes._fields[:3], Votes._fields[3:]
_MOST_LINES = 20  # of each kind


@dataclass(frozen=True)
class VoteReport:
    backend: str  # the one that ran
    tokens: int  # that voted
    faults: list[str]  # the differences that rounding does not explain
    rounded: list[str]  # those that it does
    differs: Tensor = field(repr=False)  # per token: one of its results is not the reference's
    unexplained: Tensor = field(repr=False)  # per token: and rounding is not why

    @property
    def ok(self) -> bool:
        return not self.faults

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        differing, unexplained = int(self.differs.sum()), int(self.unexplained.sum())
        heading = f"{self.backend}: {'ok' if self.ok else 'MISMATCH'}; {differing} of {self.tokens} tokens differ"
        heading += f", and rounding explains {differing - unexplained}" if differing else ""
        return "\n".join([heading, *self.faults, *self.rounded])


def check_vote(
    features: Tensor,
    mu: Tensor,
    rho: Tensor,
    student_labels: Tensor | None = None,
    lengths: Tensor | Sequence[int] | None = None,
    mask: Tensor | None = None,
    bias_mu: Tensor | None = None,
    bias_rho: Tensor | None = None,
    n_samples: int = 32,
    threshold: float = 1.0,
    seed: int = 0,
    sampling: str = "weights",
    backend: str = "auto",
    *,
    offsets: Tensor | None = None,
    screen: bool = True,
    validate: bool = True,
) -> VoteReport:
    """Vote with a back end and with the float64 reference, and say where they differ.

    Args:
        features, mu, rho: these and all the others are `tabs.vote`'s, and bad ones raise as they do there.
        backend: the one to check. The reference runs on the host.

    Returns:
        A report, which prints well. `ok` is true if rounding explains every difference. `faults` has a line for each
        result that is wrong, then for the first tokens and sentences; `rounded` has lines for the near ties that went
        the other way. `differs` and `unexplained` mark all such tokens, in the shape of the labels.

    Example:
        >>> import torch, tabs
        >>> features, mu, rho = torch.randn(20, 64), torch.randn(9, 64), torch.full((9, 64), -3.0)
        >>> report = tabs.check_vote(features, mu, rho, lengths=[12, 8])
        >>> report.ok, report.faults
        (True, [])
    """
    options: dict[str, Any] = {"offsets": offsets, "screen": screen, "validate": validate}
    options |= {"n_samples": n_samples, "threshold": threshold, "seed": seed, "sampling": sampling, "backend": backend}
    known_calls.forget()  # so that the back end is chosen and entered anew
    votes = vote(features, mu, rho, student_labels, lengths, mask, bias_mu, bias_rho, **options)
    tensors = inputs.checked(features, mu, rho, student_labels, lengths, offsets, mask, bias_mu, bias_rho)
    problem = problem_of(tensors, (int(n_samples), float(threshold), sampling == "logits", screen), signed_seed(seed))
    name = dispatch.BACKENDS.resolve(backend, problem.features.device, problem)
    with torch.device("cpu"):  # whatever the user's default device is
        return _report(name, problem.to("cpu"), Votes._make(result.cpu() for result in votes))


def _report(backend: str, problem: Problem, votes: Votes) -> VoteReport:
    tokens = int(problem.voting_lengths().sum())
    if fault := check.malformed(problem, votes):
        everywhere = torch.ones(problem.shapes.tokens, dtype=torch.bool)
        return VoteReport(backend, tokens, [fault], [], everywhere, everywhere)
    wanted, wrong, _ = check.examine(problem, votes)
    unequal = Votes._make(map(torch.ne, votes, wanted))

    def anywhere(flags: Votes, names: Sequence[str]) -> Tensor:
        return torch.stack([getattr(flags, name) for name in names]).any(dim=0)

    def lines(where: Tensor, names: Sequence[str], verdict: str) -> list[str]:
        places, made = where.nonzero(), []
        for at in map(tuple, places[:_MOST_LINES].tolist()):
            values = "; ".join(
                f"{name} is {getattr(votes, name)[at].item()}, the reference's {getattr(wanted, name)[at].item()}"
                for name in names
                if getattr(unequal, name)[at] or getattr(wrong, name)[at]
            )
            place = _token(problem, at) if names is _PER_TOKEN else f"sentence {at[0]}"
            made.append(f"{place}: {values}; {verdict}")
        return made + [f"and {len(places) - _MOST_LINES} more"] * (len(places) > _MOST_LINES)

    unexplained = anywhere(wrong, _PER_TOKEN)
    differs = anywhere(unequal, _PER_TOKEN) | unexplained
    faults = [
        *check.summary(wrong),
        *lines(unexplained, _PER_TOKEN, "rounding does not explain it"),
        *lines(anywhere(wrong, _PER_SENTENCE), _PER_SENTENCE, "rounding does not explain it"),
    ]
    rounded = lines(differs & ~unexplained, _PER_TOKEN, "a near tie, so rounding explains it")
    return VoteReport(backend, tokens, faults, rounded, differs, unexplained)


def _token(problem: Problem, at: tuple[int, ...]) -> str:
    if len(at) == 2:
        return f"token {at[1]} of sentence {at[0]}"
    return f"token {at[0]}, in sentence {int((problem.voting_lengths().cumsum(0) <= at[0]).sum())}"
