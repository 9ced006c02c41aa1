"""Names the machine that a figure was measured on."""

import cpuinfo
import torch


def processor() -> str:
    """With its instruction set, since virtual machines give one name to processors of very different speed."""
    return f"{cpuinfo.get_cpu_info()['brand_raw']} with {torch.backends.cpu.get_cpu_capability()}"
