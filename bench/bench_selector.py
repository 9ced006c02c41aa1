"""Choosing an epoch among two million sentences."""

import pytest
import torch

import tabs
from bench.timing import time_it
from bench.workloads import DEVICE, REHEARSAL

SENTENCES = 2_000_000


@pytest.mark.skipif(REHEARSAL or DEVICE.type != "cpu", reason="choosing runs on the host")
def test_choosing_an_epoch(benchmark):
    head = torch.nn.Linear(4, 2)
    selector = tabs.Selector(head, range(SENTENCES), head=head, epochs=10_000)

    def epoch():
        """One batch is seen, so nearly every sentence is chosen again: the worst case."""
        next(iter(selector.sampler))
        head(torch.ones(1, 1, 4))
        selector.observe(torch.zeros(1, 1, dtype=torch.int64))
        selector.end_epoch()

    benchmark.group = "selector"
    time_it(benchmark, epoch, selector_sentences=SENTENCES)
