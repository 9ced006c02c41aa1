"""Holds votes to the reference. Only what rounding could have changed may differ."""

import torch
from torch import Tensor

from tabs_kernels.backends import Comparison
from tabs_kernels.vote import reference
from tabs_kernels.vote.problem import NO_LABEL, Problem, Votes

# Two logits are a near tie if they differ by at most this times Σ|h|·(|μ| + σ), taken over the largest class.
ROUNDING = 2.0**-18


def compare(problem: Problem, votes: Votes) -> Comparison:
    problem, votes = problem.to("cpu"), Votes._make(field.cpu() for field in votes)
    wanted = reference.run(problem)
    for name, ours, theirs in zip(Votes._fields, votes, wanted, strict=True):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return Comparison(
                0, 0, [f"{name} is {ours.dtype} {list(ours.shape)}, not {theirs.dtype} {list(theirs.shape)}"]
            )

    draws = problem.n_samples
    may_win, token_slack, sentence_slack = _near_ties(problem)
    labels, wanted_labels = problem.voting(votes.labels), problem.voting(wanted.labels)
    in_range = (labels >= 0) & (labels < problem.classes)
    excused = in_range & may_win.gather(1, labels.where(in_range, 0)[:, None]).squeeze(1)
    differs = problem.voting(wanted.token_disagrees)
    if problem.student_labels is not None:
        differs = torch.where(labels == wanted_labels, differs, labels != problem.voting(problem.student_labels))
    sentence_of = torch.repeat_interleave(problem.voting_lengths())
    any_differs = labels.new_zeros(problem.sentences).index_add_(0, sentence_of, differs.long()) > 0
    count = (votes.frequency.double() * draws).round()

    def off(ours: Tensor, theirs: Tensor, slack: Tensor) -> Tensor:
        """Further from the reference than the near ties allow, or not exactly a share of the draws."""
        whole = (ours.double() * draws).round()
        return ~((ours == (whole / draws).float()) & ((whole - (theirs.double() * draws).round()).abs() <= slack))

    wrong = {
        "labels": votes.labels != problem.spread(labels.where(excused, wanted_labels), NO_LABEL),
        "token_frequency": off(votes.token_frequency, wanted.token_frequency, problem.spread(token_slack, 0)),
        "token_disagrees": votes.token_disagrees != problem.spread(differs, False),
        "frequency": off(votes.frequency, wanted.frequency, sentence_slack),
        "disagrees": votes.disagrees != any_differs,
        "selected": votes.selected != (any_differs | (count / draws < problem.threshold)),
    }
    faults = [
        f"{name} is wrong in {int(where.sum())} places, first at {where.nonzero()[0].tolist()}"
        for name, where in wrong.items()
        if where.any()
    ]
    return Comparison(len(labels), int(((token_slack > 0) | (may_win.sum(dim=1) > 1)).sum()), faults)


def _near_ties(problem: Problem) -> tuple[Tensor, Tensor, Tensor]:
    """The classes that may be each token's label, and how many draws hold a near tie, per token and per sentence."""
    mu, sigma = problem.teacher(torch.float64)
    may_win = [torch.zeros(0, problem.classes, dtype=torch.bool)]
    per_token, per_sentence = [torch.zeros(0, dtype=torch.int64)], []
    for h, (at_mean, drawn) in zip(
        reference.sentence_features(problem), reference.sentence_logits(problem), strict=True
    ):
        bound = ROUNDING * (h.abs() @ (mu.abs() + sigma).T).amax(dim=1)
        bound = bound.masked_fill(reference.is_broken(at_mean, drawn), torch.nan)  # nothing is excused there
        may_win.append(at_mean.amax(dim=1, keepdim=True) - at_mean <= bound[:, None])
        best, second = drawn.topk(2, dim=-1).values.unbind(dim=-1)
        tied = best - second <= bound  # [draws, tokens]
        per_token.append(tied.sum(dim=0))
        per_sentence.append(int(tied.any(dim=1).sum()))
    return torch.cat(may_win), torch.cat(per_token), torch.tensor(per_sentence)
