"""The vote in plain torch: screen a chunk of tokens, then one stacked product for those that are left."""

import functools

import torch
from torch import Tensor

from tabs_kernels.noise import LOGIT_STREAM, WEIGHT_STREAM, normals
from tabs_kernels.vote.problem import NO_LABEL, Problem, Votes

# Elements of a temporary: within the cache on a CPU, and few launches elsewhere.
_CPU_CHUNK = 2**21
_DEVICE_CHUNK = 2**26
_LARGEST_KEPT_NOISE = 2**24


def obstacle(problem: Problem) -> str | None:
    return None


def run(problem: Problem) -> Votes:
    with torch.autocast(problem.features.device.type, enabled=False):
        return _Election(problem).run()


class _Election:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.device = problem, problem.features.device
        self.dtype = _accurate_dtype(self.device)
        self.mu, self.sigma = problem.teacher(self.dtype)
        self.variance = self.sigma.square()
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
            h = self.features[start : start + screen_rows].to(self.dtype)
            mean = _affine(h, self.mu)
            self.labels[start : start + screen_rows] = mean.argmax(dim=1)
            unsure = self._unsure(h, mean)
            for first in range(0, len(unsure), draw_rows):
                rows = unsure[first : first + draw_rows]
                self._draw(rows + start, h[rows], mean[rows])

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

    def _unsure(self, h: Tensor, mean: Tensor) -> Tensor:
        """The rows whose lead a draw might overturn, by a bound on the variance that needs no second product."""
        tiny = torch.finfo(torch.float32).tiny
        squared_norm = torch.linalg.vector_norm(h, dim=1).square() + tiny * h.shape[1]
        variance = squared_norm * self.variance[:, :-1].max() + self.variance[:, -1].max() + tiny
        best, second = mean.topk(2, dim=1).values.unbind(dim=1)
        sure = best - second > self.problem.screen_width * (2 * variance).sqrt()
        return (~(sure & mean.sum(dim=1).float().isfinite())).nonzero().squeeze(1)

    def _draw(self, tokens: Tensor, h: Tensor, mean: Tensor) -> None:
        problem = self.problem
        if problem.sample_logits:
            epsilon = normals(problem.seed, LOGIT_STREAM, tokens, problem.classes, problem.n_samples)
            logits = _affine(h.square(), self.variance).sqrt()[:, None, :] * epsilon
        else:
            logits = _affine(h, self._deviations).view(-1, problem.n_samples, problem.classes)
        logits += mean[:, None, :]  # [tokens, draws, classes]

        flat = logits.flatten(1)
        broken = ~(flat.amin(dim=1).float().isfinite() & flat.amax(dim=1).float().isfinite())
        tags = logits.max(dim=2).indices.masked_fill_(broken[:, None], 0)
        self.broken[tokens] = broken
        self.labels[tokens] = self.labels[tokens].masked_fill(broken, 0)
        counts = tags.new_zeros(len(tags), problem.classes).scatter_add_(1, tags, torch.ones_like(tags))
        self.mode_count[tokens] = counts.amax(dim=1)
        self.sequence_hash.index_add_(0, self.sentence_of[tokens], _mix(tokens[:, None] * problem.classes + tags))

    @functools.cached_property
    def _deviations(self) -> Tensor:
        """σ·ε, stacked as `[draws · classes, hidden + 1]`."""
        draws = self.problem.n_samples
        draw = _last_noise if draws * self.mu.numel() <= _LARGEST_KEPT_NOISE else _weight_noise
        return (draw(self.problem.seed, draws, self.mu.shape, self.device) * self.sigma).flatten(0, 1)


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
