"""Small experiments on what structure is for. The students see one word at a time, so only the head can do more."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import tabs


def trained(head, words, tags, sampling_rate=0.0, steps=150):
    torch.manual_seed(0)
    student = nn.Embedding(int(words.max()) + 1, head.num_tags)
    optimizer = torch.optim.Adam([*student.parameters(), *head.parameters()], 0.05)
    for step in range(steps):
        head.sampling_rate = sampling_rate * min(1, 2 * step / steps)
        head.loss(student(words), tags, reduction="mean").backward()
        optimizer.step()
        optimizer.zero_grad()
    return lambda words: head.eval().decode(student(words))


def test_label_bias():
    """Lafferty's "rib" and "rob": after the first tag a local model has one way on, whatever the next letter says."""
    words, tags = torch.tensor([[0, 1, 3]] * 3 + [[0, 2, 3]]), torch.tensor([[0, 1, 4]] * 3 + [[2, 3, 4]])
    # One "rib" in ten is misspelt, so the local model has seen that an o can follow the first tag of "rib".
    words, tags = (
        torch.cat([words.repeat(10, 1), torch.tensor([[0, 2, 3]] * 5)]),
        torch.cat([tags.repeat(10, 1), tags[[0] * 5]]),
    )
    rob = torch.tensor([[0, 2, 3]])
    torch.manual_seed(0)
    assert trained(tabs.CRF(5), words, tags)(rob).tolist() == [[2, 3, 4]]
    assert trained(tabs.Autoregressive(5, beam=25), words, tags)(rob).tolist() != [[2, 3, 4]]


@pytest.mark.slow
def test_exposure_bias():
    """A sentence has one tag throughout, and each word hints at it. Teacher forcing learns to copy, mistakes too."""
    generator = torch.Generator().manual_seed(0)
    tags = torch.randint(2, (600, 1), generator=generator).expand(-1, 10)
    words = tags ^ (torch.rand(600, 10, generator=generator) < 0.1)
    words[:, 0] = 2  # the first word says nothing, so half of all sentences start with a mistake

    def accuracy(sampling_rate):
        torch.manual_seed(0)
        decode = trained(tabs.Autoregressive(2, beam=1), words[:300], tags[:300], sampling_rate)
        return (decode(words[300:]) == tags[300:])[:, 1:].float().mean()

    assert accuracy(0.0) < 0.6
    assert accuracy(1.0) > 0.85


@pytest.mark.parametrize("select", ["auto", "paper"])
@pytest.mark.parametrize("head_type", [tabs.CRF, tabs.Autoregressive])
def test_what_only_the_head_can_get_right_is_not_selected_for_ever(select, head_type):
    """Word 2 takes the tag of the word before it, which no teacher of single tokens can know."""
    torch.manual_seed(0)
    data = [{"words": torch.tensor([at % 2, 2]), "labels": torch.tensor([at % 2] * 2)} for at in range(80)]

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.out, self.head = nn.Embedding(3, 8), nn.Linear(8, 2), head_type(2)

        def forward(self, words, labels):
            return self.head.loss(self.out(self.words(words)), labels, reduction="mean")

    model = Model()
    selector = tabs.Selector(
        model, data, select=select, head="out", epochs=12, teacher=tabs.TeacherSettings(teacher_lr=0.02)
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    while not selector.finished:
        for batch in DataLoader(data, 8, sampler=selector.sampler):
            model(**batch).backward()
            selector.observe(batch["labels"])
            optimizer.step()
            optimizer.zero_grad()
        selector.end_epoch()
    assert selector.progress < 1 or selector.history[-1].sentences <= 8
    assert model.head.decode(model.out(model.words(torch.tensor([[0, 2], [1, 2]])))).tolist() == [[0, 0], [1, 1]]
