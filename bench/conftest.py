"""The workloads of `pytest bench`: the rows of docs/timings.md, and those of a GPU's report."""

from dataclasses import replace
from typing import Any

import pytest
import torch

import tabs
from bench.markdown import markdown_table
from tabs.benchmarks.results import Results
from tabs.benchmarks.runner import Plugin
from tabs.benchmarks.workloads import Plan, Sample, Workload, sample_of
from tabs.models.hardware import choose_device

_TIMES = {"ms": "", "device_ms": ", by the device's time alone", "host_ms": ", by the host's time alone"}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--corpus", help="an English corpus; adds the rows on a trained BERT-base's features of it")
    parser.addoption("--features", help="features.pt from bench.gather, for a GPU's headline rows")
    parser.addoption("--rehearse", action="store_true", help="run a GPU's contenders on a CPU, at a toy size")


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Plugin(plan_of(config.option)), "tabs")


def plan_of(given: Any) -> Plan:
    device, seconds = choose_device("auto"), float(given.benchmark_max_time)
    carried = Sample(*torch.load(given.features)) if given.features else None
    headline = Workload("headline", carried, beside_forward_pass=True, compiled=True)
    if given.rehearse:
        return Plan(device, [replace(headline, tokens=64, hidden=32)], [3], torch.tensor([3, 2]), 0, rehearsal=True)
    sample = _trained_features(given.corpus, device) if given.corpus else None
    workloads = [*(_real(sample) if sample else []), *_made_up(device)]
    if device.type == "cuda":  # as many tokens as in CoNLL-2003's test set, and as in a large batch
        kind = "real, repeated" if carried else "made up"
        workloads += [replace(headline, name=f"headline, {n} tokens, {kind}", tokens=n) for n in (46_000, 1000)]
    return Plan(device, workloads, [9, 45], sample.lengths if sample else None, seconds)


def _trained_features(corpus: str, device: torch.device) -> Sample:
    from bench.race import TRAINED
    from tabs.models.tagger import Tagger

    return sample_of(Tagger.load(TRAINED).to(device), tabs.read(corpus).sentences, TRAINED)


def _real(sample: Sample) -> list[Workload]:
    batch = sample.one_batch()
    return [
        Workload("BERT-base, whole corpus", sample, tokens=None, beside_forward_pass=True, compiled=True),
        Workload("BERT-base, noise as in training", sample, tokens=None, rho=None),
        Workload("BERT-base, more noise", sample, tokens=None, rho=-2.0),
        Workload("BERT-base, one batch", batch, tokens=None, rho=None, beside_forward_pass=True, compiled=True),
    ]


def _made_up(device: torch.device) -> list[Workload]:
    sizes = [256, 4000, 200_000] if device.type == "cuda" else [256, 81_920]
    return [
        Workload("made-up features"),
        Workload("worst case", unsure=1.0, rho=0.0),
        Workload("worst case, small", unsure=1.0, rho=0.0, tokens=256, compiled=device.type == "cpu"),
        *(Workload(f"{tokens} tokens", tokens=tokens) for tokens in sizes),
        *(Workload(f"hidden {hidden}", hidden=hidden) for hidden in (128, 1024)),
        *(Workload(f"{classes} classes", classes=classes) for classes in (45, 200)),
        *(Workload(f"{draws} draws", draws=draws) for draws in (8, 128)),
        Workload("bf16", dtype=torch.bfloat16),
    ]


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    """Prints the ratios to the rivals, also after an interruption."""
    rows = config.pluginmanager.getplugin("tabs").rows
    for kind, suffix in _TIMES.items():
        for title, header, cells in Results([row for row in rows if kind in row], kind).tables():
            terminalreporter.write_line(f"\n### {title}{suffix}\n\n{markdown_table(header, cells)}")
