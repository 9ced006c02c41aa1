"""Nested state in one safetensors file: the tensors as they are, the rest as JSON. Opening it runs no code."""

import json
import zlib
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from tabs import storage
from tabs.errors import InputError


def save(path: Path, state: dict[str, Any]) -> None:
    tensors: dict[str, Tensor] = {}

    def set_aside(tensor: Tensor) -> dict[str, str]:
        name = str(len(tensors))
        tensors[name] = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        return {"$tensor": name}

    text = json.dumps(state, default=set_aside)
    metadata = {"state": text, "crc32": _checksum(text, tensors)}
    with storage.replacing(path) as unfinished:
        try:
            save_file(tensors, unfinished, metadata)
        except SafetensorError as error:
            raise OSError(f"{path}: cannot be written ({error})") from error


def load(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if metadata["crc32"] != _checksum(metadata["state"], tensors):
            raise ValueError("its checksum is wrong")
        return json.loads(
            metadata["state"], object_hook=lambda found: tensors[found["$tensor"]] if "$tensor" in found else found
        )
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: cannot be read ({error})") from error


def peek(path: Path, key: str) -> Any:
    """Reads one value that holds no tensor, without verifying the checksum. None if it cannot be read."""
    try:
        with safe_open(path, "pt") as file:
            return json.loads(file.metadata()["state"])[key]
    except (OSError, SafetensorError, ValueError, KeyError, TypeError):
        return None


def _checksum(text: str, tensors: dict[str, Tensor]) -> str:
    """safetensors itself notices a file that was cut short, but not a changed byte."""
    checksum = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{list(tensor.shape)}".encode(), checksum)
        if tensor.numel():
            checksum = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
