"""Choosing an epoch among two million sentences."""

import torch

import tabs
from tabs.benchmarks.timing import time_it

SENTENCES = 2_000_000


def test_choosing_an_epoch(benchmark, plan):
    head = torch.nn.Linear(4, 2)
    selector = tabs.Selector(head, range(SENTENCES), head=head, epochs=10_000)

    def epoch():
        """One batch is seen, so nearly every sentence is chosen again: the worst case."""
        next(iter(selector.sampler))
        head(torch.ones(1, 1, 4))
        selector.observe(torch.zeros(1, 1, dtype=torch.int64))
        selector.end_epoch()

    benchmark.group = "selector"
    time_it(benchmark, plan, epoch, selector_sentences=SENTENCES)
