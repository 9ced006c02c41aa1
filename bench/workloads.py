"""What the vote is timed on: real features where a corpus is given, and synthetic ones for the other axes."""

import functools
import os
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
CORPUS = os.environ.get("TABS_BENCH_CORPUS", "")  # CoNLL-2003's test set, or any tagged English corpus
TRAINED_MODEL = "dslim/bert-base-NER"
REHEARSAL = os.environ.get("TABS_BENCH_REHEARSAL") == "1"  # tiny sizes: proves that the code runs, measures nothing
_CACHE = Path(__file__).parents[1] / "build" / "bench"
_FEATURE_NORM = 21.0  # that of the real features
_MEAN_LENGTH = 14


@dataclass(frozen=True)
class Workload:
    name: str
    real: bool = False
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


def workloads() -> list[Workload]:
    base = Workload("synthetic")
    real = [
        Workload("real", real=True, tokens=None),
        Workload("real, ρ = −2", real=True, tokens=None, rho=-2.0),
        Workload("real, 256 tokens", real=True, tokens=256),
        Workload("real, a tenth", real=True, tokens=4644),
    ]
    sizes = [256, 4000, 200_000] if DEVICE.type == "cuda" else [256, 81_920]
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
        return [replace(base, tokens=64, hidden=32)]
    return (real if CORPUS else []) + synthetic


@functools.lru_cache(maxsize=1)
def inputs(workload: Workload) -> Inputs:
    features, lengths, mu, bias = real_features(TRAINED_MODEL) if workload.real else _synthetic(workload)
    features = features[: workload.tokens].to(workload.dtype).clone()
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).clamp(max=len(features)).unique_consecutive()
    labels = (features.float() @ mu.T + bias).argmax(dim=1)
    tensors = (features, offsets, mu, torch.full_like(mu, workload.rho), bias, torch.full_like(bias, workload.rho), labels)
    return Inputs(*(tensor.to(DEVICE) for tensor in tensors), workload.draws)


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
def corpus_sentences() -> list:
    from tabs.data.reading import read_corpus

    return read_corpus(CORPUS).sentences


def real_features(model: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The last hidden state of each word of the corpus, the sentences' lengths, and the model's own head."""
    from safetensors.torch import load_file, save_file

    stamp = Path(CORPUS).stat()
    file = _CACHE / f"{model.replace('/', '--')}-{Path(CORPUS).name}-{stamp.st_size}.safetensors"
    if not file.exists():
        from tabs.models.tagger import Tagger

        tagger = Tagger.load(model).to(DEVICE)
        file.parent.mkdir(parents=True, exist_ok=True)
        save_file(extract(tagger), file)
    saved = load_file(file)
    return saved["features"], saved["lengths"], saved["mu"], saved["bias"]


def extract(tagger) -> dict[str, Tensor]:
    sentences, head, seen = corpus_sentences(), tagger.student.classifier, []
    rows: list[Tensor] = [torch.empty(0)] * len(sentences)
    with head.register_forward_hook(lambda _, given, __: seen.append(given[0].cpu())):
        for indices, _, _ in tagger.scored_batches(tagger.examples(sentences)):
            for index, row in zip(indices, seen.pop(), strict=True):
                rows[index] = row[: len(sentences[index].tokens)]
    lengths = torch.tensor([len(row) for row in rows])
    return {"features": torch.cat(rows), "lengths": lengths, "mu": head.weight.detach().cpu(), "bias": head.bias.detach().cpu()}
