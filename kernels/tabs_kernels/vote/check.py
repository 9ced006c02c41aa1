"""Tests votes against the reference. Only what rounding could have changed may differ."""

from typing import NamedTuple

import torch
from torch import Tensor

from tabs_kernels.backends import Comparison
from tabs_kernels.vote import reference
from tabs_kernels.vote.problem import NO_LABEL, Problem, Votes
from tabs_kernels.vote.rounding import near_ties


class Findings(NamedTuple):
    wanted: Votes
    wrong: Votes  # true where a result is further from the reference than rounding explains
    tied: Tensor  # per token: it has a near tie, at w = μ or in some draw


def compare(problem: Problem, votes: Votes) -> Comparison:
    if fault := malformed(problem, votes):
        return Comparison(0, 0, [fault])
    found = examine(problem, votes)
    return Comparison(int(problem.voting_lengths().sum()), int(found.tied.sum()), summary(found.wrong))


def summary(wrong: Votes) -> list[str]:
    return [
        f"{name} is wrong in {int(where.sum())} places, first at {where.nonzero()[0].tolist()}"
        for name, where in zip(Votes._fields, wrong, strict=True)
        if where.any()
    ]


def malformed(problem: Problem, votes: Votes) -> str | None:
    for name, ours, theirs in zip(Votes._fields, votes, problem.empty_votes(), strict=True):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return f"{name} is {ours.dtype} {list(ours.shape)}, not {theirs.dtype} {list(theirs.shape)}"
    return None


def examine(problem: Problem, votes: Votes) -> Findings:
    problem, votes = problem.to("cpu"), Votes._make(field.cpu() for field in votes)
    wanted, draws, ties = reference.run(problem), problem.n_samples, near_ties(problem)
    labels, wanted_labels = problem.voting(votes.labels), problem.voting(wanted.labels)
    in_range = (labels >= 0) & (labels < problem.classes)
    excused = in_range & ties.may_win.gather(1, labels.where(in_range, 0)[:, None]).squeeze(1)
    differs = problem.voting(wanted.token_disagrees)
    if problem.student_labels is not None:
        differs = torch.where(labels == wanted_labels, differs, labels != problem.voting(problem.student_labels))
    given_up = ties.may_overflow & (labels == 0) & problem.voting(votes.token_disagrees)
    excused, differs = excused | given_up, differs | given_up
    sentence_of = torch.repeat_interleave(problem.voting_lengths())

    def in_sentence(per_token: Tensor) -> Tensor:
        return labels.new_zeros(problem.sentences).index_add_(0, sentence_of, per_token.long())

    def off(ours: Tensor, theirs: Tensor, slack: Tensor) -> Tensor:
        """Further from the reference than the near ties allow, or not exactly a share of the draws."""
        whole = (ours.double() * draws).round()
        return ~((ours == (whole / draws).float()) & ((whole - (theirs.double() * draws).round()).abs() <= slack))

    any_differs, count = in_sentence(differs) > 0, (votes.frequency.double() * draws).round()
    wrong = Votes(
        votes.labels != problem.spread(labels.where(excused, wanted_labels), NO_LABEL),
        off(votes.token_frequency, wanted.token_frequency, problem.spread(ties.per_token + draws * given_up, 0)),
        votes.token_disagrees != problem.spread(differs, False),
        off(votes.frequency, wanted.frequency, ties.per_sentence + draws * in_sentence(given_up)),
        votes.disagrees != any_differs,
        votes.selected != (any_differs | (count / draws < problem.threshold)),
    )
    tied = (ties.per_token > 0) | (ties.may_win.sum(dim=1) > 1) | given_up
    return Findings(wanted, wrong, problem.spread(tied, False))
