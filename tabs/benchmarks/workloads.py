"""What the kernels are timed on: a student's own features, or made-up ones of any shape."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

from tabs.data.corpus import Sentence
from tabs.errors import InputError
from tabs.selection.teacher import LOGIT_NOISE
from tabs_kernels.vote.problem import Problem

if TYPE_CHECKING:
    from tabs.models.tagger import Tagger

BATCH = 32  # sentences
MOST_VALUES = 2**29  # in any one tensor: 2 GiB of float32
_FEATURE_NORM, _LEAD, _MEAN_LENGTH = 21.0, 12.0, 14  # about those of BERT-base on CoNLL-2003


@dataclass(frozen=True, eq=False)
class Sample:
    """What a student made of some sentences."""

    features: Tensor  # [tokens, hidden]
    lengths: Tensor  # [sentences]
    mu: Tensor  # its last layer
    bias: Tensor
    student: str = ""
    forward_seconds: float | None = None

    def every(self, step: int, count: int | None = None) -> "Sample":
        """Sentences from all over, since a corpus's first ones are seldom typical."""
        features = torch.cat(self.features.split(self.lengths.tolist())[::step][:count])
        return Sample(features, self.lengths[::step][:count].clone(), self.mu, self.bias, self.student)

    def one_batch(self) -> "Sample":
        return self.every(max(1, len(self.lengths) // BATCH), BATCH)


@dataclass(frozen=True)
class Workload:
    name: str
    sample: Sample | None = None  # without one, features are made up
    tokens: int | None = 8192  # None: the whole sample. A shorter sample is repeated
    hidden: int = 768  # this, `classes` and `unsure` shape made-up features only
    classes: int = 9
    unsure: float = 0.1  # the share of tokens that lie between classes
    draws: int = 32
    rho: float | None = -3.0  # None: as select="auto" would set it
    dtype: torch.dtype = torch.float32
    beside_forward_pass: bool = False


@dataclass(frozen=True, eq=False)
class Inputs:
    features: Tensor  # [tokens, hidden]
    offsets: Tensor  # [sentences + 1]
    mu: Tensor
    rho: Tensor
    bias_mu: Tensor
    bias_rho: Tensor
    student_labels: Tensor
    draws: int

    def problem(self, seed: int) -> Problem:
        tensors = (self.features, self.mu, self.rho, self.student_labels, None, self.offsets, None)
        return Problem(*tensors, self.bias_mu, self.bias_rho, self.draws, 1.0, seed, False, True)


def check_size(tokens: int, hidden: int, classes: int, draws: int) -> None:
    sizes = {
        "tokens × hidden": tokens * hidden,
        "tokens × classes × 4": tokens * classes * 4,
        "tokens × draws × 4": tokens * draws * 4,
        "draws × classes × hidden × 4": draws * classes * hidden * 4,
    }
    for name, size in sizes.items():
        if size > MOST_VALUES:
            raise InputError(f"{name} is {size:,}, and may be at most {MOST_VALUES:,}; time a smaller shape")


@functools.lru_cache(maxsize=1)
def inputs(workload: Workload, device: torch.device) -> Inputs:
    sample = workload.sample or _made_up(workload)
    copies = -(-(workload.tokens or 1) // len(sample.features))
    features = sample.features.repeat(copies, 1)[: workload.tokens].to(workload.dtype)
    ends = sample.lengths.repeat(copies).cumsum(0).clamp(max=len(features))
    offsets = functional.pad(ends, (1, 0)).unique_consecutive()
    labels = functional.linear(features.float(), sample.mu, sample.bias).argmax(dim=1)
    rho = workload.rho
    if rho is None:
        squared_norm = float(torch.linalg.vector_norm(features, dim=1, dtype=torch.float32).square().mean())
        rho = math.log(math.expm1(LOGIT_NOISE / math.sqrt(squared_norm + 1)))
    teacher = (sample.mu, torch.full_like(sample.mu, rho), sample.bias, torch.full_like(sample.bias, rho))
    features, offsets, mu, rhos, bias_mu, bias_rho, labels = (
        tensor.to(device) for tensor in (features, offsets, *teacher, labels)
    )
    return Inputs(features, offsets, mu, rhos, bias_mu, bias_rho, labels, workload.draws)


def made_up_lengths(count: int, generator: torch.Generator) -> Tensor:
    return torch.randint(1, 2 * _MEAN_LENGTH, (count,), generator=generator)


def _made_up(workload: Workload) -> Sample:
    """Most tokens lead by a wide margin, as real ones do. An unsure one is as near to three classes."""
    generator = torch.Generator().manual_seed(0)
    tokens, classes = workload.tokens or 1, workload.classes
    directions = torch.randn(workload.hidden, classes, generator=generator)
    directions = (torch.linalg.qr(directions).Q if classes <= workload.hidden else directions).T
    directions = functional.normalize(directions, dim=1).contiguous()
    logits = _LEAD * functional.one_hot(torch.randint(classes, (tokens,), generator=generator), classes).float()
    unsure = torch.rand(tokens, generator=generator) < workload.unsure
    logits[unsure] = (logits + logits.roll(1, dims=1) + logits.roll(2, dims=1))[unsure].clamp(max=_LEAD) * 0.9
    rest = torch.randn(tokens, workload.hidden, generator=generator)
    rest = functional.normalize(rest - 0.5 * (rest @ directions.T) @ directions, dim=1)
    features = logits @ directions + rest * (_FEATURE_NORM**2 - logits.square().sum(dim=1, keepdim=True)).sqrt()
    return Sample(features, made_up_lengths(tokens, generator), directions, torch.zeros(classes))


def sample_of(tagger: "Tagger", sentences: Sequence[Sentence], student: str) -> Sample:
    """Each word's last hidden state, from one timed forward pass."""
    examples, head = tagger.examples(sentences), tagger.student.classifier
    lengths = [len(sentence.tokens) for sentence in sentences]
    rows: dict[int, Tensor] = {}
    tagger.scored(examples, [0])  # a first pass loads weights and kernels
    start = time.perf_counter()
    for batch, features, _ in tagger.scored_batches(examples):
        rows.update(zip(batch.ids.tolist(), features.cpu(), strict=True))
    seconds = time.perf_counter() - start
    features = torch.cat([rows[index][:length] for index, length in enumerate(lengths)]).float()
    mu = head.weight.detach().cpu().float().clone()  # a mapped file may misalign it
    bias = torch.zeros(len(mu)) if head.bias is None else head.bias.detach().cpu().float().clone()
    return Sample(features, torch.tensor(lengths), mu, bias, student, seconds)
