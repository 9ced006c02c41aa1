"""Run by torchrun from test_distributed.py. Writes what each rank saw to FOLDER/RANK.json."""

import json
import sys
from functools import partial
from pathlib import Path

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import BatchSampler, DataLoader

import tabs
from tabs.models.hardware import torchrun_group
from tests.selection import toy

TEACHER = tabs.TeacherSettings(teacher_lr=0.02)
EVEN = toy.dataset(96)  # Accelerate fills an uneven last step from wherever the loader was opened
Loop = partial(toy.Loop, epochs=12)  # each process has few steps, and `auto` saves none of the first


def found(loop):
    teacher = loop.selector.state_dict()["policy"].get("mu", torch.zeros(1))
    sizes = [record.sentences for record in loop.selector.history]
    return {"seen": loop.seen, "sizes": sizes, "teacher": teacher.tolist(), "weights": loop.model.out.weight.tolist()}


def with_ddp(select, batches=False, **options):
    loop = Loop(select, teacher=TEACHER, **options)
    if batches:
        loop.loader = DataLoader(
            loop.data, batch_sampler=loop.selector.batch_sampler(lambda chosen: BatchSampler(chosen, 8, False))
        )
    return found(loop.run(forward=DistributedDataParallel(loop.model)))


def with_accelerate(**options):
    from accelerate import Accelerator

    accelerator, loop = Accelerator(cpu=True), Loop(**options)
    model, loop.loader = accelerator.prepare(loop.model, loop.loader)
    return found(loop.run(forward=model))


def resumed_with_accelerate(steps, skips=False, data=EVEN):
    from accelerate import Accelerator

    accelerator, first = Accelerator(cpu=True), Loop(data=data)
    model, first.loader = accelerator.prepare(first.model, first.loader)
    first.run(steps, forward=model)
    stream, loop = torch.get_rng_state(), Loop(data=data)
    for part in ("model", "selector", "optimizer", "schedule"):
        getattr(loop, part).load_state_dict(getattr(first, part).state_dict())
    model, loop.loader = accelerator.prepare(loop.model, loop.loader)
    torch.set_rng_state(stream)
    usual, loop.loader = loop.loader, accelerator.skip_first_batches(loop.loader, steps) if skips else loop.loader
    loop.epoch(forward=model)
    loop.loader = usual
    loop.seen[0][:0] = first.seen[0]
    loop.selector.end_epoch()
    return found(loop.run(forward=model))


with torchrun_group("cpu"):
    results = {
        "auto": with_ddp("auto"),
        "paper": with_ddp("paper", epochs=6),
        "batches": with_ddp("auto", batches=True),
        "one sentence": with_ddp("random", keep=0.001),
        "budget": with_ddp("auto", epochs=None, budget=0.3),
        # From here on Accelerate is running, so the selector leaves the sharding to it.
        "accelerate": with_accelerate(),
        "accelerate, unbroken": with_accelerate(data=EVEN),
        "accelerate, resumed": resumed_with_accelerate(3),
        "accelerate, skipped": resumed_with_accelerate(3, skips=True, data=toy.dataset()),
        "accelerate, one sentence": with_accelerate(select="random", keep=0.001),
        "accelerate, drop_last": with_accelerate(
            select="auto", epochs=40, loader={"drop_last": True, "batch_size": 45}
        ),
    }
    Path(sys.argv[1], f"{torch.distributed.get_rank()}.json").write_text(json.dumps(results))
