"""When `auto` lets a sentence sit out, and for how long."""

import pytest
import torch
import transformers
from torch import nn
from torch.utils.data import DataLoader

import tabs
from tabs.selection.distributed import Streams, World
from tabs.selection.policies.auto import RestingSampler
from tabs.selection.scorer import DISAGREEING, SETTLED, Doubts
from tests.selection import toy

SENTENCES = 2000


def visits(epochs, verdict_in, hard=100):
    """`[epochs, sentences]`. The `hard` first sentences are always doubted, and the others get the epoch's verdict."""
    sampler, chosen = RestingSampler(SENTENCES, None, Streams(0), World()), []
    for epoch in range(epochs):
        sampler.chosen = sampler.choose(epoch, 0.0).chosen
        ids = sampler.chosen.nonzero().squeeze(1)
        sampler.update(ids, Doubts(torch.where(ids < hard, DISAGREEING, verdict_in(epoch)).to(torch.int8)))
        chosen.append(sampler.chosen)
    return torch.stack(chosen)


@pytest.mark.parametrize(("hard", "size"), [(0, 20), (100, 175), (1000, 1750), (1200, SENTENCES)])
def test_an_epoch_has_the_doubted_sentences_and_nearly_as_many_settled_ones(hard, size):
    chosen = visits(5, lambda epoch: SETTLED, hard)
    assert chosen[:, :hard].all() and chosen.sum(dim=1).tolist() == [SENTENCES, *[size] * 4]


def test_every_settled_sentence_comes_back_before_any_does_twice():
    chosen = visits(26, lambda epoch: SETTLED)[1:, 100:]
    assert chosen.sum(dim=0).max() == 1 and chosen.sum() == 25 * 75 and not chosen[0, :75].all()


def test_a_student_that_forgets_gets_every_sentence_back():
    chosen = visits(7, lambda epoch: DISAGREEING if epoch else SETTLED)[1:]
    assert chosen.sum(dim=1).tolist() == [175, 307, 538, 942, 1649, SENTENCES]


@pytest.mark.parametrize("hard", [0, 100, 1000, SENTENCES])
def test_the_weights_give_the_doubted_sentences_their_share_of_the_corpus(hard):
    sampler, everyone = RestingSampler(SENTENCES, None, Streams(0), World()), torch.arange(SENTENCES)
    sampler.chosen = sampler.choose(0, 0.0).chosen
    assert (sampler.weights(everyone, Doubts()) == 1).all()
    sampler.update(everyone, Doubts(torch.where(everyone < hard, DISAGREEING, SETTLED).to(torch.int8)))
    ids = everyone[sampler.choose(1, 0.5).chosen]
    weights = sampler.weights(ids, Doubts())
    assert (weights.mean(), (weights * (ids < hard)).mean()) == pytest.approx((1, hard / SENTENCES))


def test_settled_sentences_that_came_back_and_got_no_verdict_stay_in():
    sampler, everyone = RestingSampler(SENTENCES, None, Streams(0), World()), torch.arange(SENTENCES)
    sampler.chosen = sampler.choose(0, 0.0).chosen
    sampler.update(everyone, Doubts(torch.where(everyone < 100, DISAGREEING, SETTLED).to(torch.int8)))
    sampler.chosen = sampler.choose(1, 0.0).chosen
    sampler.update(everyone[:100], Doubts(torch.full((100,), SETTLED, dtype=torch.int8)))
    assert torch.equal(sampler.choose(2, 0.0).chosen, sampler.chosen & (everyone >= 100))


def test_no_epoch_is_empty():
    sampler = RestingSampler(1, None, Streams(0), World())
    for epoch in range(20):
        sampler.chosen = sampler.choose(epoch, 0.0).chosen
        assert sampler.chosen.all()
        sampler.update(torch.tensor([0]), Doubts(torch.tensor([SETTLED], dtype=torch.int8)))


class TwoHeads(nn.Module):
    """The first head has learnt its task, and the second nothing. With an encoder, a layer comes before the first."""

    def __init__(self, has_encoder):
        super().__init__()
        torch.manual_seed(0)
        sizes = {"hidden_size": 4, "num_hidden_layers": 0, "num_attention_heads": 1, "vocab_size": 400}
        self.encoder = transformers.BertModel(transformers.BertConfig(**sizes, hidden_dropout_prob=0.0))
        self.words = self.encoder.embeddings.word_embeddings
        self.words.weight.data = 10 * torch.eye(4).repeat(100, 1)
        self.first, self.second = nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False)
        self.first.weight.data, self.second.weight.data = 15 * torch.eye(4), 15 * torch.eye(4).flip(0)
        self.has_encoder = has_encoder

    def forward(self, input_ids, labels, others):
        states = self.encoder(input_ids)[0] if self.has_encoder else self.words(input_ids)
        logits = self.first(states.clone() if self.has_encoder else states), self.second(states)
        losses = (
            nn.functional.cross_entropy(a.mT, b, reduction="sum") for a, b in zip(logits, (labels, others), strict=True)
        )
        return sum(losses)


@pytest.mark.parametrize("has_encoder", [False, True])
@pytest.mark.parametrize("scale", [1e-4, 65536, None])
@pytest.mark.parametrize("batch_size", [1, 16])
def test_a_sentence_that_another_loss_pulls_on_stays_in(has_encoder, scale, batch_size):
    """Whatever the loss's scale. Without a backward pass, the vote decides alone."""
    ids = torch.arange(400).view(100, 4)
    labels, others = ids % 4, torch.full_like(ids, -100)
    labels[::10, 0], others[1::2, 0] = 1, 0
    data = [{"input_ids": ids[at], "labels": labels[at], "others": others[at]} for at in range(100)]
    selector = tabs.Selector(model := TwoHeads(has_encoder), data, head="first", order=sorted)
    for batch in DataLoader(data, batch_size, sampler=selector.sampler):
        loss = model(**batch)
        selector.observe(batch["labels"])
        if scale:
            (scale * loss).backward()
    selector.end_epoch()
    settled = selector.state_dict()["policy"]["settled"]
    assert settled.tolist() == [at % 10 > 0 and not (scale and at % 2) for at in range(100)]


@pytest.mark.parametrize("distils", [False, True])
def test_the_heads_own_loss_keeps_no_settled_sentence_but_distillation_through_it_does(distils):
    def settled(backward):
        loop = toy.Loop(epochs=2).run()
        selector = tabs.Selector(model := loop.model.eval(), loop.data, head="out")
        for batch in DataLoader(loop.data, 8, sampler=selector.sampler):
            logits = model.out(model.body(batch["ids"]))
            selector.observe(batch["labels"])
            loss = nn.functional.cross_entropy(logits.mT, batch["labels"])
            backward(loss + distils * logits[batch["index"] % 2 == 1].square().mean())
        selector.end_epoch()
        return selector.state_dict()["policy"]["settled"]

    by_vote, found = settled(lambda loss: None), settled(torch.Tensor.backward)
    assert by_vote[1::2].any() and torch.equal(found[::2], by_vote[::2])
    assert not found[1::2].any() if distils else torch.equal(found, by_vote)
