"""The device and the precision to train in."""

import torch

from tabs.errors import InputError

_NARROWEST_FOR_BF16 = 256  # on a CPU, casting costs a narrower model more than its products gain


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).add(1).cpu().new_empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"cannot use the device {name!r}: {str(error).splitlines()[0]}") from error


def uses_bf16(precision: str, device: torch.device, hidden: int) -> bool:
    """By the hardware's features, not by a trial: a timing could choose differently in two runs of one seed."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    has_instructions = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return device.type == "cpu" and has_instructions and hidden >= _NARROWEST_FOR_BF16
