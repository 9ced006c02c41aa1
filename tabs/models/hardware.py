"""The device and the precision to train in."""

import atexit
import gc
import importlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from tabs.errors import InputError

_NARROWEST_FOR_BF16 = 256  # on a CPU, a narrower model loses more time to casting than its products gain


@contextmanager
def torchrun_group(device_name: str) -> Iterator[None]:
    """Under torchrun, opens the process group unless it is open. No DistributedDataParallel may outlive the block.

    gloo's threads end only when nothing refers to their group, and one that runs into Python's exit aborts the process.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or torch.distributed.is_initialized():
        yield
        return
    on_gpu = choose_device(device_name).type == "cuda"
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    importlib.import_module("torch.distributed.nn")  # imported later, its default arguments would keep the group
    torch.distributed.init_process_group("nccl" if on_gpu else "gloo")
    try:
        yield
    finally:
        gc.collect()
        torch.distributed.destroy_process_group()


def join_torchrun(device_name: str) -> None:
    """As `torchrun_group`, until Python exits: a second group would read the first one's stale addresses."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not torch.distributed.is_initialized():
        group = ExitStack()
        group.enter_context(torchrun_group(device_name))
        atexit.register(group.close)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).add(1).cpu().new_empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"cannot use the device {name!r}: {str(error).splitlines()[0]}") from error


def uses_bf16(precision: str, device: torch.device, hidden: int) -> bool:
    """Goes by the hardware's features. A timing could choose differently in two runs with the same seed."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    has_instructions = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return device.type == "cpu" and has_instructions and hidden >= _NARROWEST_FOR_BF16


def autocast(device: torch.device, bf16: bool) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=bf16)


def needs_warm_up(device: torch.device) -> bool:
    """An accelerator loads or compiles each kernel on its first use, which can take seconds."""
    return device.type != "cpu"


def total_norm(gradients: list[torch.Tensor]) -> torch.Tensor:
    """On a CPU, torch's own norm uses one thread for a tensor, and a dot product uses them all."""
    if not gradients[0].is_cpu:
        return torch.nn.utils.get_total_norm(gradients, foreach=True)
    flat = (gradient.flatten() for gradient in gradients)
    return torch.stack([each @ each for each in flat]).sum().sqrt()
