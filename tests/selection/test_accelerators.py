"""What selection does differently on an accelerator, as far as a CPU can show it."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import tabs
from tabs.errors import InputError
from tabs.selection import distributed, scorer
from tabs.selection.timing import Stopwatch
from tests.selection import toy


@pytest.mark.parametrize("shard", [lambda weight: weight.new_empty(0), lambda weight: weight.flatten()[:20]])
def test_a_head_that_is_sharded_out_of_reach_is_named(shard):
    loop = toy.Loop()
    batch = next(iter(loop.loader))
    loop.model(**batch)
    loop.model.out.weight.data = shard(loop.model.out.weight.data)
    with pytest.raises(InputError, match=r'sharded, as under ZeRO-3.* select="paper"'):
        loop.selector.observe(batch["labels"])


@pytest.mark.parametrize(
    ("config", "given", "used"),
    [
        ("cuda:nccl", "cpu", "cuda"),
        ("cuda:nccl", "cuda:1", "cuda:1"),
        ("cpu:gloo,cuda:nccl", "cpu", "cpu"),
        ("cpu:gloo", "mps", "cpu"),
    ],
)
def test_a_reduction_uses_a_device_that_the_group_serves(config, given, used, monkeypatch):
    reduced = []

    def on(device):
        return SimpleNamespace(device=torch.device(device), to=lambda device, copy=False: on(device))

    monkeypatch.setattr(distributed.distributed, "get_backend_config", lambda: config)
    monkeypatch.setattr(distributed.distributed, "all_reduce", lambda values, operation: reduced.append(values.device))
    assert distributed.World(0, 2).sum(on(given)).device == torch.device(given)
    assert reduced == [torch.device(used)]


@pytest.mark.parametrize("sentences", [1, 64, 200])
def test_every_process_scans_as_many_batches(sentences):
    scan = toy.Loop("paper", data=toy.dataset(sentences)).selector._epochs.scan
    scans = [replace(scan, world=distributed.World(rank, 3)) for rank in range(3)]
    scanned = [[indices.tolist() for indices, _ in each] for each in scans]
    assert len({len(batches) for batches in scanned}) == 1
    assert {index for batches in scanned for batch in batches for index in batch} == set(range(sentences))


def test_under_a_structured_head_the_rows_are_aligned_and_the_draws_are_those_of_the_bare_rows():
    generator = torch.Generator().manual_seed(0)
    added, features, mu = (torch.randn(size, generator=generator) for size in ((4, 30, 9), (4, 30, 32), (9, 33)))
    rho, identity = torch.full_like(mu, -1.0), torch.eye(9)
    padded = scorer._as_further_features(added, features, mu, rho)
    bare = (
        torch.cat([added, features], dim=-1),
        torch.cat([identity, mu[:, :-1]], dim=1),
        torch.cat([identity - torch.inf, rho[:, :-1]], dim=1),
    )
    wanted = tabs.vote(*bare, bias_mu=mu[:, -1], bias_rho=rho[:, -1])
    assert padded[0].shape[-1] == 48
    assert 0.2 < wanted.token_frequency.mean() < 0.9
    assert all(map(torch.equal, tabs.vote(*padded), wanted))


def test_on_a_gpu_the_stopwatch_reads_events_and_waits_only_when_asked(monkeypatch):
    device = SimpleNamespace(queued=0.0, done=0.0, waits=0)  # milliseconds of work

    class Event:
        def __init__(self, enable_timing):
            self.at = device.queued

        def query(self):
            return self.at <= device.done

        def synchronize(self):
            device.done, device.waits = max(device.done, self.at), device.waits + 1

        def elapsed_time(self, end):
            assert end.query()
            return end.at - self.at

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(record_event=lambda event: event))
    stopwatch = Stopwatch(clock=lambda: 1 / 0)
    for _ in range(100):
        device.queued += 50  # the forward pass
        with stopwatch.running(torch.device("cuda")):
            device.queued += 2
        device.done = device.queued - 60
    assert (device.waits, len(stopwatch._spans)) == (0, 3)
    assert stopwatch.seconds == stopwatch.seconds == pytest.approx(0.2)
    stopwatch.seconds = 7
    assert stopwatch.seconds == 7
