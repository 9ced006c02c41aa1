"""Algorithm 1 in float64, one sentence at a time. Slow on purpose: every other back end is tested against this one."""

from collections import Counter
from collections.abc import Iterator

import torch
from torch import Tensor

from tabs_kernels.noise import LOGIT_STREAM, WEIGHT_STREAM, normals
from tabs_kernels.vote.problem import NO_LABEL, Problem, Votes


def obstacle(problem: Problem) -> str | None:
    return None


def run(problem: Problem) -> Votes:
    with torch.device("cpu"):  # whatever the user's default device is
        votes = _on_the_host(problem.to("cpu"))
    return Votes._make(field.to(problem.features.device) for field in votes)


def _on_the_host(problem: Problem) -> Votes:
    student = None if problem.student_labels is None else problem.voting(problem.student_labels).tolist()
    labels: list[int] = []
    token_frequency, token_disagrees, frequency, disagrees, selected = [], [], [], [], []

    for at_mean, drawn in sentence_logits(problem):
        broken = is_broken(at_mean, drawn)
        tags = at_mean.argmax(dim=-1).masked_fill(broken, 0).tolist()  # [tokens]
        drawn_tags = drawn.argmax(dim=-1).masked_fill(broken, 0)  # [draws, tokens]
        student_tags = tags if student is None else student[len(labels) : len(labels) + len(tags)]

        tau = _mode_share([tuple(sequence) for sequence in drawn_tags.tolist()])
        differs = [bad or ours != theirs for bad, ours, theirs in zip(broken.tolist(), tags, student_tags, strict=True)]

        labels += tags
        token_frequency += [_mode_share(draws) for draws in drawn_tags.T.tolist()]
        token_disagrees += differs
        frequency.append(tau)
        disagrees.append(any(differs))
        selected.append(any(differs) or tau < problem.threshold)

    return Votes(
        problem.spread(torch.tensor(labels, dtype=torch.int64), NO_LABEL),
        problem.spread(torch.tensor(token_frequency, dtype=torch.float32), 1),
        problem.spread(torch.tensor(token_disagrees, dtype=torch.bool), False),
        torch.tensor(frequency, dtype=torch.float32),
        torch.tensor(disagrees, dtype=torch.bool),
        torch.tensor(selected, dtype=torch.bool),
    )


def sentence_logits(problem: Problem) -> Iterator[tuple[Tensor, Tensor]]:
    """For each sentence, its logits at w = μ `[tokens, classes]` and under each draw `[draws, tokens, classes]`."""
    mu, sigma = problem.teacher(torch.float64)
    if not problem.sample_logits:
        epsilon = normals(problem.seed, WEIGHT_STREAM, torch.arange(len(mu)), mu.shape[1], problem.n_samples)
        weights = mu + sigma * epsilon.transpose(0, 1)  # [draws, classes, hidden + 1]

    first_token = 0
    for h in sentence_features(problem):
        at_mean = h @ mu.T
        if problem.sample_logits:
            tokens = torch.arange(first_token, first_token + len(h))
            epsilon = normals(problem.seed, LOGIT_STREAM, tokens, len(mu), problem.n_samples)
            yield at_mean, at_mean + (h**2 @ (sigma**2).T).sqrt() * epsilon.transpose(0, 1)
        else:
            yield at_mean, (weights @ h.T).mT
        first_token += len(h)


def sentence_features(problem: Problem) -> Iterator[Tensor]:
    """Each sentence's voting tokens, with a last column of ones for the bias."""
    features, start = problem.voting(problem.features), 0
    for length in problem.voting_lengths().tolist():
        yield torch.nn.functional.pad(features[start : start + length].double(), (0, 1), value=1)
        start += length


def is_broken(at_mean: Tensor, drawn: Tensor) -> Tensor:
    """Tokens with a logit that is NaN, or infinite in float32. They vote for class 0 and count as disagreeing."""
    return ~(at_mean.float().isfinite().all(dim=-1) & drawn.float().isfinite().all(dim=-1).all(dim=0))


def _mode_share(draws: list[int] | list[tuple[int, ...]]) -> float:
    return max(Counter(draws).values()) / len(draws)
