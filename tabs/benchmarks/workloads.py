"""What the kernels are timed on: a model's own features, or made-up ones of any shape."""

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
from tabs_kernels.vote.dispatch import backend_for

if TYPE_CHECKING:
    from tabs.models.tagger import Tagger

BATCH = 32  # sentences
MOST_VALUES = 2**29  # in any one tensor: 2 GiB of float32
_FEATURE_NORM, _LEAD, _MEAN_LENGTH = 21.0, 12.0, 14  # about as BERT-base has them on CoNLL-2003


@dataclass(frozen=True, eq=False)
class Sample:
    """A model's last hidden states for some sentences, and its last layer."""

    features: Tensor  # [tokens, hidden]
    lengths: Tensor  # [sentences]
    mu: Tensor  # [classes, hidden]
    bias: Tensor
    student: str = ""
    forward_seconds: float | None = None

    def one_batch(self) -> "Sample":
        """Sentences from all over the corpus, since its first ones are seldom typical."""
        chosen = slice(None, None, max(1, len(self.lengths) // BATCH))
        features = torch.cat(self.features.split(self.lengths.tolist())[chosen][:BATCH])
        return Sample(features, self.lengths[chosen][:BATCH], self.mu, self.bias, self.student)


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
    beside_forward_pass: bool = False  # also gives the vote's time as a share of the model's
    compiled: bool = False  # adds the rivals under torch.compile, which takes long


@dataclass(frozen=True, eq=False)
class Plan:
    """What one run of the suites times."""

    device: torch.device
    workloads: Sequence[Workload]
    crf_tags: Sequence[int]
    crf_lengths: Tensor | None  # of the sentences in the CRF's batches. None makes them up
    seconds: float  # for each contender
    rehearsal: bool = False  # runs a GPU's rivals on a CPU, to show that their code works

    @property
    def kernel(self) -> str:
        """Our back end. It is never Triton on a CPU, since that would time the interpreter."""
        return backend_for("auto", self.device)


@dataclass(frozen=True, eq=False)
class Inputs:
    draws: int
    features: Tensor  # [tokens, hidden]
    offsets: Tensor  # [sentences + 1]
    mu: Tensor
    rho: Tensor
    bias_mu: Tensor
    bias_rho: Tensor
    student_labels: Tensor

    @property
    def shape(self) -> dict[str, object]:
        sizes = {"tokens": len(self.features), "hidden": self.mu.shape[1], "classes": len(self.mu)}
        return {**sizes, "draws": self.draws, "dtype": str(self.features.dtype).removeprefix("torch.")}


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
    return Inputs(workload.draws, *(tensor.to(device) for tensor in (features, offsets, *teacher, labels)))


def made_up_lengths(count: int, generator: torch.Generator) -> Tensor:
    return torch.randint(1, 2 * _MEAN_LENGTH, (count,), generator=generator)


def _made_up(workload: Workload) -> Sample:
    """For most tokens one class leads by far, as in real features. For an unsure token, three classes tie."""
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
    mu = head.weight.detach().cpu().float().clone()  # weights that are mapped from a file may be misaligned
    bias = torch.zeros(len(mu)) if head.bias is None else head.bias.detach().cpu().float().clone()
    return Sample(features, torch.tensor(lengths), mu, bias, student, seconds)
