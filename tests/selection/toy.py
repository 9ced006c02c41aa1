"""A user's own model, data and loop, small enough to train in a blink."""

import torch
from torch import nn
from torch.utils.data import DataLoader

import tabs


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Embedding(60, 16), nn.Dropout(0.1))
        self.out = nn.Linear(16, 3)

    def forward(self, ids, labels, index=None):
        return nn.functional.cross_entropy(self.out(self.body(ids)).mT, labels)


def dataset(count=101):
    """Sentences with a number divisible by 10 hold a wrong label, so no model can settle them."""
    ids = torch.randint(30, (count, 4), generator=torch.Generator().manual_seed(0))
    labels = ids % 3
    labels[::10, 0] = (labels[::10, 0] + 1) % 3
    labels[1::2, -1] = -100
    return [{"ids": ids[at], "labels": labels[at], "index": at} for at in range(count)]


class Loop:
    def __init__(self, select="auto", epochs=6, loader=(), model=None, data=None, **options):
        self.model, self.data = model or Model(), data or dataset()
        self.selector = tabs.Selector(self.model, self.data, select=select, epochs=epochs, **{"head": "out"} | options)
        # Its own generator, so that opening the loader again after a resume does not shift dropout's stream.
        settings = {"batch_size": 8, "sampler": self.selector.sampler, "generator": torch.Generator()}
        self.loader = DataLoader(self.data, **settings | dict(loader))
        self.optimizer = torch.optim.Adam(self.model.parameters(), 0.1)
        self.schedule = self.selector.lr_schedule(self.optimizer)
        self.seen, self.weights = [], []

    def run(self, steps=None, forward=None):
        while not self.selector.finished:
            self.epoch(steps, forward)
            if len(self.weights) == steps:
                return self
            self.selector.end_epoch()
        return self

    def epoch(self, steps=None, forward=None):
        self.seen.append([])
        for batch in self.loader:
            loss = (self.model if forward is None else forward)(**batch)
            self.weights.append(self.selector.observe(batch["labels"]))
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.schedule.step()
            self.seen[-1] += batch["index"].tolist()
            if len(self.weights) == steps:
                break
