"""The rows of the published table, and of a GPU's report. Environment variables carry the choices between processes."""

import functools
import os
from dataclasses import replace

import torch

from tabs.benchmarks.workloads import Sample, Workload, sample_of

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"
CORPUS = os.environ.get("TABS_BENCH_CORPUS", "")  # CoNLL-2003's test set, or any tagged English corpus
CARRIED = os.environ.get("TABS_BENCH_FEATURES", "")  # a file that bench.gather wrote
REHEARSAL = os.environ.get("TABS_BENCH_REHEARSAL") == "1"  # tiny sizes: proves that the code runs, measures nothing
TRAINED_MODEL = "dslim/bert-base-NER"
TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
TINY_LR = 5e-4


def headline() -> list[Workload]:
    """What a GPU is judged by."""
    sample = Sample(*torch.load(CARRIED)) if CARRIED else None
    if REHEARSAL:
        return [Workload("headline", sample, tokens=64, hidden=32, beside_forward_pass=True)]
    kind = "real, repeated" if CARRIED else "made up"
    return [
        Workload(f"headline, {tokens} tokens, {kind}", sample, tokens, beside_forward_pass=True)
        for tokens in (46_000, 1000)
    ]


def real() -> list[Workload]:
    sample = real_features(TRAINED_MODEL)
    whole = Workload("BERT-base", sample, tokens=None)
    return [
        replace(whole, beside_forward_pass=True),
        replace(whole, name="auto's noise", rho=None),
        replace(whole, name="ρ = −2", rho=-2.0),
        replace(whole, name="a tenth", sample=sample.every(10)),
        replace(whole, name="one batch", sample=sample.one_batch(), rho=None, beside_forward_pass=True),
        Workload("tiny BERT", real_features(TINY_BERT), tokens=None, rho=None, beside_forward_pass=True),
    ]


def made_up() -> list[Workload]:
    base = Workload("made up")
    sizes = [256, 4000, 200_000] if ON_GPU else [256, 81_920]
    return [
        base,
        replace(base, name="worst case", unsure=1.0, rho=0.0),
        replace(base, name="worst case, small", unsure=1.0, rho=0.0, tokens=256),
        *(replace(base, name=f"{tokens} tokens", tokens=tokens) for tokens in sizes),
        *(replace(base, name=f"hidden {hidden}", hidden=hidden) for hidden in (128, 1024)),
        *(replace(base, name=f"{classes} classes", classes=classes) for classes in (45, 200)),
        *(replace(base, name=f"{draws} draws", draws=draws) for draws in (8, 128)),
        replace(base, name="bf16", dtype=torch.bfloat16),
    ]


@functools.cache
def real_features(model: str) -> Sample:
    from tabs.data.reading import read_corpus
    from tabs.models.tagger import Tagger

    corpus = read_corpus(CORPUS)
    tagger = Tagger.load(model).to(DEVICE) if model == TRAINED_MODEL else _trained_on(corpus, model)
    return sample_of(tagger, corpus.sentences, model)


def _trained_on(corpus, model: str):
    """Three epochs: the features of a scan early in a run."""
    from tabs.data.splits.division import Splits
    from tabs.models.settings import ModelSettings
    from tabs.selection.settings import SelectionSettings
    from tabs.training import loop
    from tabs.training.settings import Recipe, TrainingSettings
    from tabs.training.setup import set_up

    settings = TrainingSettings(lr=TINY_LR, schedule="linear", classifier_lr=TINY_LR, fit_head=False, beta2=0.999)
    training = set_up(Splits(corpus, corpus), Recipe(ModelSettings(model), SelectionSettings("none", 3), settings))
    loop.run(training)
    return training.tagger
