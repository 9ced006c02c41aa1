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
from tabs.encoder import quick_encoder
from tabs_kernels.tensors import plain
from tests.encoder import twins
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
    epochs = 3 if select == "paper" else 10  # `auto` saves none of the first steps
    loop = toy.Loop(select, epochs, model=wrapped, head=head, data=toy.dataset(150), teacher=teacher).run()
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


def sampled(wrapper, family, use_reentrant):
    """The processes' batches differ in their lengths and in their kind, from the first on."""
    rank, found = torch.distributed.get_rank(), {}
    given = twins.batch(rank, lengths=[(9, 3, 11, 7, 5, 20), (4, 40, 38, 6, 5, 9)][rank], side=["right", "left"][rank])
    with_holes = given | {"attention_mask": given["attention_mask"] * (torch.arange(given["labels"].shape[1]) != 2)}
    for select in (None, "auto"):
        model = twins.plain_model(family, hidden_size=64, intermediate_size=128, initializer_range=0.05)
        if use_reentrant is not None:
            model.gradient_checkpointing_enable({"use_reentrant": use_reentrant})
        if select:
            tabs.speed_up(model)
        if wrapper == "FSDP2":
            for part in (*model.base_model.encoder.layer, model):
                fully_shard(part)
        wrapped = model if wrapper == "FSDP2" else DistributedDataParallel(model, static_graph=wrapper == "static")
        found[select] = []
        for step in range(32 if select else 3):
            model.zero_grad()
            twins.uneven_loss(wrapped, with_holes if step == 0 and rank else given).backward()
            gradients = {name: part.grad for name, part in model.named_parameters() if "pooler" not in name}
            found[select].append(torch.cat([plain(name, part).flatten() for name, part in gradients.items()]))
    errors = twins.standard_errors_off(torch.stack(found["auto"][2:]), found[None][-1])
    return {"errors": errors, "selecting_calls": tabs.savings(model).selecting_calls}


torch.distributed.init_process_group("cpu:gloo")
results = {
    f"{kind.__name__} {select}": [trained(kind(), select, sharded) for sharded in (False, True)]
    for kind, select in [*itertools.product((toy.Model, WithCRF), ("auto", "paper")), (LikeTransformers, "auto")]
}
beside_plain = {wrapper: [sped_up(wrapper, select) for select in (None, "none")] for wrapper in ("DDP", "FSDP2")}
os.environ["TABS_LEAST_WORK"], quick_encoder.int8_is_quicker = "0", lambda *_: False
cases = [("DDP", "bert", None), ("FSDP2", "bert", None), ("FSDP2", "layoutlm", None), ("FSDP2", "deberta-v2", False)]
cases += [("DDP", "megatron-bert", True), ("static", "deberta-v2", True), ("static", "deberta-v2", None)]
results = {"selector": results, "speed_up": beside_plain, "sampled": {str(case): sampled(*case) for case in cases}}
Path(sys.argv[1], f"{torch.distributed.get_rank()}.json").write_text(json.dumps(results))
torch.distributed.barrier()
os._exit(0)  # DTensor's caches keep the group, so gloo's threads would run into Python's exit
