"""The C extension, and the instruction set that it runs on."""

import os

from torch import Tensor

from tabs_kernels.tensors import is_freed

try:
    import tabs_kernels._native as module
except ImportError as error:
    raise ImportError(f"its C extension is not built; reinstall tabs with a C compiler at hand ({error})") from error

INSTRUCTION_SETS: tuple[str, ...] = module.instruction_sets()  # those of this processor, best first


def instruction_set() -> str:
    return os.environ.get("TABS_CPU_ISA") or INSTRUCTION_SETS[0]


def obstacle(tensor: Tensor) -> str | None:
    if not tensor.is_cpu:
        return f"the input is on device {tensor.device}"
    if instruction_set() not in INSTRUCTION_SETS:
        return f"TABS_CPU_ISA is {instruction_set()!r}, but this processor runs {', '.join(INSTRUCTION_SETS)}"
    return None


def addresses(*tensors: Tensor | None) -> tuple[int, ...]:
    found = tuple([0 if tensor is None else tensor.data_ptr() for tensor in tensors])
    if all(found):
        return found
    for address, tensor in zip(found, tensors, strict=True):
        if not address and tensor is not None and is_freed(tensor):
            raise ValueError(f"a tensor of shape {list(tensor.shape)} has no memory; if it is sharded, gather it first")
    return found
