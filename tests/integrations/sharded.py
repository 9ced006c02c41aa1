"""Run by torchrun from test_distributed.py: the same training under DDP and under FSDP2, whose weights are DTensors."""

import itertools
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import tabs
from tabs_kernels.tensors import plain
from tests.integrations import twins
from tests.selection import toy


class WithCRF(toy.Model):
    def __init__(self):
        super().__init__()
        self.crf = tabs.CRF(3)

    def forward(self, ids, labels, index=None):
        return self.crf.loss(self.out(self.body(ids)), labels, reduction="mean")


class LikeTransformers(toy.Model):
    """Its head is found without a name."""

    config = SimpleNamespace(num_labels=3)
    classifier = property(lambda self: self.out)


def trained(model, select, sharded):
    if sharded:
        for part in (*model.children(), model):
            fully_shard(part)
    # Three batches to scan, for two processes.
    wrapped, head = model if sharded else DistributedDataParallel(model), None if hasattr(model, "config") else "out"
    teacher = tabs.TeacherSettings(teacher_lr=0.02)
    loop = toy.Loop(select, 3, model=wrapped, head=head, data=toy.dataset(150), teacher=teacher).run()
    weights = [plain(name, value.detach()).flatten() for name, value in model.named_parameters()]
    return {"seen": loop.seen, "weights": torch.cat(weights).tolist()}


def sped_up(wrapper, select):
    """Each process has batches of other lengths, and one of them has a far longer sentence."""
    model, rank = twins.plain_model(), torch.distributed.get_rank()
    if select:
        tabs.speed_up(model, select=select)
    if wrapper == "FSDP2":
        for part in (*model.bert.encoder.layer, model):
            fully_shard(part)
    wrapped, steps = model if wrapper == "FSDP2" else DistributedDataParallel(model), itertools.count()

    def loss(_):
        step = next(steps)
        return wrapped(**twins.batch(2 * step + rank, lengths=(3, 6 + 9 * step * rank, 5))).loss

    losses, weights = twins.trained(model, 3, loss)
    found = [*losses, *(plain(name, value) for name, value in weights.items())]
    return {
        "values": torch.cat([part.flatten() for part in found]).tolist(),
        "path": select and tabs.savings(model).path,
    }


torch.distributed.init_process_group("cpu:gloo")
results = {
    f"{kind.__name__} {select}": [trained(kind(), select, sharded) for sharded in (False, True)]
    for kind, select in [*itertools.product((toy.Model, WithCRF), ("auto", "paper")), (LikeTransformers, "auto")]
}
beside_plain = {wrapper: [sped_up(wrapper, select) for select in (None, "none")] for wrapper in ("DDP", "FSDP2")}
results = {"selector": results, "speed_up": beside_plain}
Path(sys.argv[1], f"{torch.distributed.get_rank()}.json").write_text(json.dumps(results))
torch.distributed.barrier()
os._exit(0)  # DTensor's caches keep the group, so gloo's threads would run into Python's exit
