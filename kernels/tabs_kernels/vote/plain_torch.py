"""The vote in plain torch: screen a chunk of tokens, then one stacked product for those that are left.

A token whose result the rounding of float32 could have changed is done again in float64.
"""

import functools
import math

import torch
from torch import Tensor

from tabs_kernels.noise import LOGIT_STREAM, WEIGHT_STREAM, normals
from tabs_kernels.vote.problem import LARGEST_EPSILON, NO_LABEL, Problem, Votes
from tabs_kernels.vote.reference import is_broken

# Elements of a temporary: within the cache on a CPU, and few launches elsewhere.
_CPU_CHUNK = 2**21
_DEVICE_CHUNK = 2**26
_LARGEST_KEPT_NOISE = 2**24
_NORM_MARGIN = 8  # a row of ε is longer than √hidden by this much less than once in 10¹³
_TAME = 2.0**30  # below it, no square or product overflows


def obstacle(problem: Problem) -> str | None:
    return None


def run(problem: Problem) -> Votes:
    with torch.autocast(problem.features.device.type, enabled=False):
        return _Election(problem).run()


class _Teacher:
    """Its logits, in one precision."""

    def __init__(self, problem: Problem, dtype: torch.dtype) -> None:
        self.problem, self.dtype, self.device = problem, dtype, problem.mu.device
        self.mu, self.sigma = problem.teacher(dtype)

    def means(self, h: Tensor) -> Tensor:
        return _affine(h, self.mu)

    def drawn(self, tokens: Tensor, h: Tensor, mean: Tensor) -> Tensor:
        """`[tokens, draws, classes]`"""
        problem = self.problem
        if problem.sample_logits:
            epsilon = normals(problem.seed, LOGIT_STREAM, tokens, problem.classes, problem.n_samples)
            logits = _affine(h.square(), self.sigma.square()).sqrt()[:, None, :] * epsilon
        else:
            logits = _affine(h, self._deviations).view(-1, problem.n_samples, problem.classes)
        return logits.add_(mean[:, None, :])

    @functools.cached_property
    def _deviations(self) -> Tensor:
        """σ·ε, stacked as `[draws · classes, hidden + 1]`."""
        draws = self.problem.n_samples
        draw = _last_noise if draws * self.mu.numel() <= _LARGEST_KEPT_NOISE else _weight_noise
        return (draw(self.problem.seed, draws, self.mu.shape, self.device) * self.sigma).flatten(0, 1)

    def spread_and_error(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """For each row, the most that a logit's standard deviation can be, and the most that rounding can move one.

        The error assumes nothing of the order in which the library sums. It is NaN where a square might overflow.
        """
        hidden, tiny = h.shape[1], torch.finfo(torch.float32).tiny
        norm = (torch.linalg.vector_norm(h, dim=1).square() + tiny * hidden).sqrt()
        sigma, bias_sigma = self.sigma[:, :-1].max(), self.sigma[:, -1].max()
        mu_norm = (torch.linalg.vector_norm(self.mu[:, :-1], dim=1).max().square() + tiny * hidden).sqrt()
        per_norm = mu_norm + sigma * (math.sqrt(hidden) + _NORM_MARGIN)
        size = norm * per_norm + self.mu[:, -1].abs().max() + LARGEST_EPSILON * bias_sigma
        underflow = LARGEST_EPSILON * math.sqrt(tiny) * (norm + math.sqrt(hidden) * (sigma + 1) + 1)
        error = (hidden + 8) * torch.finfo(self.dtype).eps / 2 * size + underflow
        is_tame = (norm < _TAME) & (per_norm < _TAME) & (size < _TAME**2)
        return (norm * sigma).hypot(bias_sigma), error.where(is_tame, torch.nan)


class _Election:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.device = problem, problem.features.device
        self.teacher = _Teacher(problem, _accurate_dtype(self.device))
        self.chunk = _CPU_CHUNK if self.device.type == "cpu" else _DEVICE_CHUNK
        self.features = problem.voting(problem.features)

        tokens, draws = len(self.features), problem.n_samples
        self.sentence_of = torch.repeat_interleave(problem.voting_lengths(), output_size=tokens)
        self.labels = torch.empty(tokens, dtype=torch.int64, device=self.device)
        self.broken = torch.zeros(tokens, dtype=torch.bool, device=self.device)
        self.mode_count = torch.full((tokens,), draws, device=self.device)
        self.sequence_hash = torch.zeros(problem.sentences, draws, dtype=torch.int64, device=self.device)

    def run(self) -> Votes:
        problem = self.problem
        screen_rows = max(1, self.chunk // max(problem.hidden, problem.classes))
        draw_rows = max(1, self.chunk // (problem.classes * problem.n_samples))
        for start in range(0, len(self.features), screen_rows):
            h = self.features[start : start + screen_rows].to(self.teacher.dtype)
            mean, (spread, error) = self.teacher.means(h), self.teacher.spread_and_error(h)
            top = mean.topk(2, dim=1)
            self.labels[start : start + screen_rows] = top.indices[:, 0]  # a tie is a close call, and is done again
            lead = top.values[:, 0] - top.values[:, 1] - 2 * error
            unsure = (~(lead > problem.screen_width * math.sqrt(2) * spread)).nonzero().squeeze(1)
            for first in range(0, len(unsure), draw_rows):
                rows = unsure[first : first + draw_rows]
                self._draw(rows + start, h[rows], mean[rows], error[rows], lead[rows] > 0)

        disagrees = self.broken
        if problem.student_labels is not None:
            disagrees = disagrees | (self.labels != problem.voting(problem.student_labels))
        sentence_disagrees = self.labels.new_zeros(problem.sentences).index_add_(0, self.sentence_of, disagrees.long())
        sentence_count = _mode_count(self.sequence_hash)
        # A table, since a device may divide by multiplying with a rounded reciprocal.
        share = torch.arange(problem.n_samples + 1, dtype=torch.float32, device="cpu").div(problem.n_samples)
        share = share.to(self.device)
        return Votes(
            problem.spread(self.labels, NO_LABEL),
            problem.spread(share[self.mode_count], 1),
            problem.spread(disagrees, False),
            share[sentence_count],
            sentence_disagrees > 0,
            (sentence_disagrees > 0) | (sentence_count < problem.sure_count),
        )

    def _draw(self, tokens: Tensor, h: Tensor, mean: Tensor, error: Tensor, label_is_clear: Tensor) -> None:
        problem = self.problem
        logits = self.teacher.drawn(tokens, h, mean)
        best, tags = logits.max(dim=2)
        near_best = logits.sub_((best - 2 * error[:, None])[..., None]).ge_(0).flatten(1).sum(dim=1)
        close = (~(label_is_clear & (near_best == problem.n_samples))).nonzero().squeeze(1)
        if len(close):
            tags[close] = self._tags_in_float64(tokens[close], h[close])
        counts = tags.new_zeros(len(tags), problem.classes).scatter_add_(1, tags, torch.ones_like(tags))
        self.mode_count[tokens] = counts.amax(dim=1)
        self.sequence_hash.index_add_(0, self.sentence_of[tokens], _mix(tokens[:, None] * problem.classes + tags))

    def _tags_in_float64(self, tokens: Tensor, h: Tensor) -> Tensor:
        """For close calls and extreme values. It also settles their labels, and whether they are broken."""
        exact = self._exact_teacher
        h = h.to(exact.device).double()
        mean = exact.means(h)
        logits = exact.drawn(tokens.to(exact.device), h, mean)
        broken = is_broken(mean, logits.transpose(0, 1))
        self.broken[tokens] = broken.to(self.device)
        self.labels[tokens] = mean.argmax(dim=1).masked_fill(broken, 0).to(self.device)
        return logits.max(dim=2).indices.masked_fill(broken[:, None], 0).to(self.device)

    @functools.cached_property
    def _exact_teacher(self) -> _Teacher:
        problem = self.problem
        if self.device.type == "mps":  # it has no float64
            problem = problem._replace(features=problem.features[:0]).to("cpu")
        return _Teacher(problem, torch.float64)


def _weight_noise(seed: int, draws: int, shape: torch.Size, device: torch.device) -> Tensor:
    rows_at_once = max(1, _CPU_CHUNK // (draws * shape[1]))
    parts = torch.arange(shape[0], device=device).split(rows_at_once)
    return torch.cat([normals(seed, WEIGHT_STREAM, rows, shape[1], draws).transpose(0, 1) for rows in parts], dim=1)


_last_noise = functools.lru_cache(maxsize=1)(_weight_noise)


def _affine(h: Tensor, weights_and_bias: Tensor) -> Tensor:
    return torch.addmm(weights_and_bias[:, -1], h, weights_and_bias[:, :-1].T)


def _accurate_dtype(device: torch.device) -> torch.dtype:
    """float64 where the user has let float32 products run in tf32 or bf16: that setting is theirs to keep."""
    library = {"cuda": torch.backends.cuda, "cpu": torch.backends.mkldnn}.get(device.type)
    reduced = library is not None and library.matmul.fp32_precision in ("tf32", "bf16")
    return torch.float64 if reduced else torch.float32


def _mix(key: Tensor) -> Tensor:
    """SplitMix64's finaliser. Summed over a sentence's tokens, it names the tag sequence."""
    key = (key ^ ((key >> 30) & (2**34 - 1))) * (0xBF58476D1CE4E5B9 - 2**64)
    key = (key ^ ((key >> 27) & (2**37 - 1))) * (0x94D049BB133111EB - 2**64)
    return key ^ ((key >> 31) & (2**33 - 1))


def _mode_count(values: Tensor) -> Tensor:
    """How often each row's commonest value occurs."""
    counts = torch.full((len(values),), values.shape[1], device=values.device)
    mixed = (values != values[:, :1]).any(dim=1)
    ordered = values[mixed].sort(dim=1).values
    counts[mixed] = (torch.searchsorted(ordered, ordered, right=True) - torch.searchsorted(ordered, ordered)).amax(1)
    return counts
