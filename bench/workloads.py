"""What the vote is timed on: real features where a corpus is given, and synthetic ones for the other axes."""

import functools
import os
import time
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tabs_kernels.vote.problem import Problem

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"
CORPUS = os.environ.get("TABS_BENCH_CORPUS", "")  # CoNLL-2003's test set, or any tagged English corpus
CARRIED = os.environ.get("TABS_BENCH_FEATURES", "")  # a file that bench.carry wrote
TRAINED_MODEL = "dslim/bert-base-NER"
TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
TINY_LR = 5e-4
REHEARSAL = os.environ.get("TABS_BENCH_REHEARSAL") == "1"  # tiny sizes: proves that the code runs, measures nothing
_FEATURE_NORM = 21.0  # that of the real features
_MEAN_LENGTH = 14


@dataclass(frozen=True)
class Workload:
    name: str
    model: str = ""  # whose features of the corpus, or CARRIED; none for synthetic ones
    tokens: int | None = 8192  # None: the whole corpus
    hidden: int = 768
    classes: int = 9
    draws: int = 32
    rho: float = -3.0
    unsure: float = 0.1  # the share of synthetic tokens that lie between classes
    dtype: torch.dtype = torch.float32


@dataclass(frozen=True)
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


def headline() -> list[Workload]:
    """What a GPU is judged by."""
    if REHEARSAL:
        return [Workload("headline", CARRIED, tokens=64, hidden=32)]
    kind = "real, repeated" if CARRIED else "synthetic"
    return [Workload(f"headline, {tokens} tokens, {kind}", CARRIED, tokens) for tokens in (46_000, 1000)]


def workloads() -> list[Workload]:
    base = Workload("synthetic")
    real = [
        Workload("real", TRAINED_MODEL, tokens=None),
        Workload("real, ρ = −2", TRAINED_MODEL, tokens=None, rho=-2.0),
        Workload("real, 256 tokens", TRAINED_MODEL, tokens=256),
        Workload("real, a tenth", TRAINED_MODEL, tokens=4644),
    ]
    sizes = [256, 4000, 200_000] if ON_GPU else [256, 81_920]
    synthetic = [
        base,
        replace(base, name="worst case", unsure=1.0, rho=0.0),
        replace(base, name="worst case, 256 tokens", unsure=1.0, rho=0.0, tokens=256),
        *(replace(base, name=f"{tokens} tokens", tokens=tokens) for tokens in sizes),
        *(replace(base, name=f"hidden {hidden}", hidden=hidden) for hidden in (128, 1024)),
        *(replace(base, name=f"{classes} classes", classes=classes) for classes in (45, 200)),
        *(replace(base, name=f"{draws} draws", draws=draws) for draws in (8, 128)),
        replace(base, name="bf16", dtype=torch.bfloat16),
    ]
    if REHEARSAL:
        return headline()
    return (headline() if ON_GPU else []) + (real if CORPUS else []) + synthetic


@functools.lru_cache(maxsize=1)
def inputs(workload: Workload) -> Inputs:
    features, lengths, mu, bias = _source(workload)
    features = features[: workload.tokens].to(workload.dtype).clone()
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).clamp(max=len(features)).unique_consecutive()
    labels = (features.float() @ mu.T + bias).argmax(dim=1)
    tensors = (
        features,
        offsets,
        mu,
        torch.full_like(mu, workload.rho),
        bias,
        torch.full_like(bias, workload.rho),
        labels,
    )
    return Inputs(*(tensor.to(DEVICE) for tensor in tensors), workload.draws)


def _source(workload: Workload) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    if not workload.model:
        return _synthetic(workload)
    if workload.model != CARRIED:
        return real_features(workload.model)[0]
    features, lengths, mu, bias = torch.load(CARRIED)
    copies = -(-(workload.tokens or 1) // len(features))
    return features.repeat(copies, 1), lengths.repeat(copies), mu, bias


def _synthetic(workload: Workload) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Most tokens lead by 12 logits, as the real ones do. An unsure one is as near to three classes."""
    generator = torch.Generator().manual_seed(0)
    tokens, classes = workload.tokens, workload.classes
    directions = torch.linalg.qr(torch.randn(workload.hidden, classes, generator=generator)).Q.T
    logits = 12 * torch.nn.functional.one_hot(torch.randint(classes, (tokens,), generator=generator), classes).float()
    unsure = torch.rand(tokens, generator=generator) < workload.unsure
    logits[unsure] = (logits + logits.roll(1, dims=1) + logits.roll(2, dims=1))[unsure] * 0.9
    rest = torch.randn(tokens, workload.hidden, generator=generator)
    rest = torch.nn.functional.normalize(rest - 0.5 * (rest @ directions.T) @ directions, dim=1)
    features = logits @ directions + rest * (_FEATURE_NORM**2 - logits.square().sum(dim=1, keepdim=True)).sqrt()
    lengths = torch.randint(1, 2 * _MEAN_LENGTH, (tokens,), generator=generator)
    return features, lengths, directions.contiguous(), torch.zeros(classes)


@functools.cache
def real_features(model: str) -> tuple[tuple[Tensor, Tensor, Tensor, Tensor], float]:
    """Each word's last hidden state, the sentences' lengths and the model's head; and the forward pass's seconds."""
    from tabs.data.reading import read_corpus
    from tabs.models.tagger import Tagger

    corpus = read_corpus(CORPUS)
    tagger = Tagger.load(model).to(DEVICE) if model == TRAINED_MODEL else _trained_on(corpus, model)
    examples, head = tagger.examples(corpus.sentences), tagger.student.classifier
    start = time.perf_counter()
    batches = [(batch.ids.tolist(), features.cpu()) for batch, features, _ in tagger.scored_batches(examples)]
    seconds = time.perf_counter() - start
    padded = {index: row for batch in batches for index, row in zip(*batch, strict=True)}
    lengths = [len(sentence.tokens) for sentence in corpus.sentences]
    features = torch.cat([padded[index][:length] for index, length in enumerate(lengths)])
    mu, bias = (part.detach().cpu().clone() for part in (head.weight, head.bias))  # a mapped file may misalign them
    return (features, torch.tensor(lengths), mu, bias), seconds


def _trained_on(corpus, model: str):
    """Three epochs: the features of a scan early in a run."""
    from tabs.data.splits import Splits
    from tabs.models.settings import ModelSettings
    from tabs.selection.settings import SelectionSettings
    from tabs.training import loop
    from tabs.training.settings import Recipe, TrainingSettings
    from tabs.training.setup import set_up

    settings = TrainingSettings(lr=TINY_LR, schedule="linear", classifier_lr=TINY_LR, fit_head=False, beta2=0.999)
    training = set_up(Splits(corpus, corpus), Recipe(ModelSettings(model), SelectionSettings("none", 3), settings))
    loop.run(training)
    return training.tagger
