import pytest
import torch
from torch.utils.data import default_collate

from tabs.integrations import gate
from tests.selection import toy
from tests.selection.toy import Loop


@pytest.fixture(autouse=True)
def short_windows(monkeypatch):
    monkeypatch.setattr(gate, "_PASSING_A_WINDOW", 16)


def gated(**options):
    return Loop(**{"data": toy.dataset(401), "gate": default_collate} | options)


def test_the_first_epoch_already_keeps_the_hard_sentences_and_is_as_long_as_promised():
    loop = gated(epochs=3)
    assert len(loop.loader) == 26
    first, *later = loop.run().seen
    assert len(first) == len(set(first)) == 201
    hard = {index for index in first if index % 10 == 0}
    assert len(hard) >= 36  # of 41; by chance it would be half
    assert [len(seen) for seen in loop.seen] == [record.sentences for record in loop.selector.history]
    assert all(set(range(0, 401, 10)) <= set(seen) for seen in later)
    assert loop.schedule.get_last_lr() == [0]
    assert loop.selector.doubted.shape[1] == 4


def test_a_scan_leaves_the_mode_the_gradients_and_the_random_stream_alone():
    loop = gated()
    stream = torch.get_rng_state()
    next(iter(loop.loader))
    assert torch.equal(stream, torch.get_rng_state())
    assert loop.model.training
    assert all(parameter.grad is None for parameter in loop.model.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("loader", [{}, {"num_workers": 1}], ids=["", "prefetched"])
@pytest.mark.parametrize("steps", [5, 26, 30])
def test_it_resumes_exactly(steps, loader):
    whole, stopped = gated(epochs=3, loader=loader).run(), gated(epochs=3, loader=loader).run(steps)
    stream, resumed = torch.get_rng_state(), gated(epochs=3, loader=loader)
    for part in ("model", "selector", "optimizer", "schedule"):
        getattr(resumed, part).load_state_dict(getattr(stopped, part).state_dict())
    torch.set_rng_state(stream)
    torch.testing.assert_close(resumed.run().model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_a_state_from_without_the_gate_goes_on_without_it():
    state = Loop().run(20).selector.state_dict()
    loops = [Loop(), Loop(gate=True)]
    for loop in loops:
        loop.selector.load_state_dict(state)
        torch.manual_seed(0)
        loop.run()
    assert loops[0].seen == loops[1].seen


def test_auto_without_the_gate_is_scanless():
    assert Loop("auto", collate_fn=default_collate).run().seen == Loop("scanless").run().seen


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: gated(select="paper"), 'gate needs select="auto"'),
        (lambda: gated(gate="yes"), "gate must be a collate function"),
        (lambda: gated().selector.batch_sampler([[0]]), "needs selector.sampler"),
        (lambda: gated(gate=list).run(), "the scan needs batches that are dictionaries"),
        (lambda: gated(gate=False).selector.load_state_dict(gated().selector.state_dict()), "saved with a gate"),
    ],
)
def test_misuse_says_what_to_do(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse()
