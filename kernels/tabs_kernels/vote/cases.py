"""Seeded problems for checking a back end: each mixes tokens that the screen settles with tokens that it cannot."""

from dataclasses import dataclass

import torch

from tabs_kernels.vote.problem import Problem


@dataclass(frozen=True)
class Case:
    name: str
    lengths: tuple[int, ...] = (9, 0, 1, 75, 14, 3, 22, 6)
    hidden: int = 96
    classes: int = 9
    n_samples: int = 32
    threshold: float = 1.0
    layout: str = "lengths"  # or "offsets", "mask" (with holes) or "full" (no mask)
    dtype: torch.dtype = torch.float32
    noise: float = 0.2  # the logits' standard deviation under the draws
    rho_spread: float = 0.3
    sample_logits: bool = False
    screen: bool = True
    bias: bool = True
    student: bool = True
    strided: bool = False
    not_finite: bool = False
    seed: int = 0

    def problem(self, dtype: torch.dtype | None = None) -> Problem:
        generator = torch.Generator().manual_seed(self.seed % 2**32)

        def normal(*shape: int) -> torch.Tensor:
            return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")

        lengths = torch.tensor(self.lengths, dtype=torch.int64, device="cpu")
        packed = self.layout in ("lengths", "offsets")
        shape = (sum(self.lengths),) if packed else (len(self.lengths), max(self.lengths, default=0))
        mu = torch.nn.functional.normalize(normal(self.classes, self.hidden), dim=1)
        rho = (self.noise / self.hidden**0.5 * (self.rho_spread * normal(*mu.shape)).exp()).expm1().log()
        favourite = torch.randint(self.classes, shape, generator=generator, device="cpu")
        features = normal(*shape, self.hidden) + mu[favourite] * (3 + 3 * normal(*shape, 1)).abs()
        if self.not_finite:
            for start, value in enumerate((torch.nan, torch.inf, -torch.inf)):
                features.view(-1, self.hidden)[3 * start :: 29, start % self.hidden] = value
        features = features.to(dtype or self.dtype)
        if self.strided:
            features = features.repeat_interleave(2, dim=-1).transpose(0, -1).contiguous().transpose(0, -1)[..., ::2]
        mask = None
        if self.layout == "mask":
            mask = (torch.arange(shape[-1], device="cpu") < lengths[:, None]) & (normal(*shape) < 1)
            features[~mask] = torch.nan  # what does not vote must not be read
        return Problem(
            features,
            mu,
            rho,
            favourite if self.student else None,
            lengths if self.layout == "lengths" else None,
            torch.nn.functional.pad(lengths.cumsum(0), (1, 0)) if self.layout == "offsets" else None,
            mask,
            0.3 * normal(self.classes) if self.bias else None,
            rho[:, 0] + 1 if self.bias else None,
            self.n_samples,
            self.threshold,
            self.seed,
            self.sample_logits,
            self.screen,
        )


STANDARD = (
    Case("BERT-base's shape", hidden=768, lengths=(14, 31, 2, 9, 20), noise=0.4, rho_spread=0),
    Case("mask with holes", layout="mask", seed=1),
    Case("threshold 0.7", threshold=0.7, noise=0.6, layout="offsets", n_samples=10, seed=2),
    Case("odd sizes, strided", hidden=37, classes=19, n_samples=45, strided=True, bias=False, seed=3),
    Case("fp16", dtype=torch.float16, seed=4),
    Case("bf16", dtype=torch.bfloat16, layout="mask", seed=5),
    Case("NaN and infinity", not_finite=True, seed=6),
    Case("no screen, one draw", screen=False, n_samples=1, student=False, layout="full", lengths=(7, 7, 7), seed=7),
    Case("256 draws", n_samples=256, classes=2, hidden=20, threshold=0.9, noise=1.0, seed=-8),
    Case("512 classes", classes=512, hidden=16, lengths=(5, 12), n_samples=8, seed=9),
    Case("sampled logits", sample_logits=True, classes=21, layout="mask", noise=0.5, threshold=0.8, seed=10),
)
