"""Notices a damaged model, which would otherwise predict wrongly without an error.

tabs saves a model with contents.json, which lists its files and their checksums. A model without that list is checked
for the usual marks of damage instead: NaN, and runs of zeros.
"""

import re
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from tabs import migrations, storage
from tabs.errors import InputError
from tabs.models.bilstm import CONFIG_FILE, BiLSTMStudent
from tabs.models.student import Student

CONTENTS_FILE, _VERSION = "contents.json", 1
CARD_TITLE = "# A token classifier trained with tabs"
_ZEROS_IN_A_ROW = 32  # a disk loses at least one sector at once, which holds 128 floats


class Contents(NamedTuple):
    head: str
    labels: list[str]
    files: dict[str, str]  # each file's checksum

    @property
    def weights(self) -> dict[str, str]:
        return {name: value for name, value in self.files.items() if re.fullmatch(r"model[\w-]*\.safetensors", name)}


def write_contents(folder: Path, head: str, labels: Sequence[str]) -> None:
    files = {path.name: checksum(path) for path in sorted(folder.iterdir()) if path.is_file()}
    storage.write_json(folder / CONTENTS_FILE, _VERSION, Contents(head, list(labels), files)._asdict())


def read_contents(folder: Path) -> Contents | None:
    """None if the model has no such list."""
    path = folder / CONTENTS_FILE
    if not path.is_file():
        return None
    found = storage.read_json(path, _VERSION)
    values = [found.get(name) for name in Contents._fields]
    if list(map(type, values)) != [str, list, dict]:
        raise InputError(f"{path}: is not as tabs wrote it; delete it to use the model unchecked")
    return Contents(*values)  # type: ignore[arg-type]


def checksum(path: Path) -> str:
    value = 0
    with path.open("rb") as file:
        for block in iter(partial(file.read, 2**20), b""):
            value = zlib.crc32(block, value)
    return f"{value:08x}"


def is_own(folder: Path) -> bool:
    """Whether tabs saved this model."""
    has_own_file = any((folder / name).is_file() for name in (CONTENTS_FILE, CONFIG_FILE))
    return has_own_file or migrations.held_its_margins(folder) or CARD_TITLE in storage.opening(folder / "README.md")


def check_student(student: Student, folder: Path) -> None:
    contents = read_contents(folder)
    if contents is None:
        if name := _ruined_weight(student, is_own(folder)):
            raise damaged(folder, f"its weight {name} holds zeros or NaN where training leaves none")
        return
    advice = f"if it was changed on purpose, delete {CONTENTS_FILE}"
    if student.labels != contents.labels:
        raise damaged(folder, f"its labels are not those that it was trained for; {advice}")
    for name, value in contents.weights.items():
        if not ((folder / name).is_file() and checksum(folder / name) == value):
            raise damaged(folder, f"{name} is not as it was saved; {advice}")


def trained_head(folder: Path) -> str | None:
    """The kind of head that tabs saved this model with, if that is known."""
    if contents := read_contents(folder):
        return contents.head
    return migrations.head_without_contents(folder) if is_own(folder) else None


def damaged(folder: Path | str, cause: str) -> InputError:
    return InputError(f"{folder}: a damaged model: {cause}")


@torch.no_grad()
def _ruined_weight(student: Student, is_ours: bool) -> str | None:
    """Other people's encoders may be pruned, or hold adapters that start at zero, so only their last layer counts."""
    for layer_name, layer in student.named_modules():
        for name, weight in layer.named_parameters(layer_name, recurse=False):
            learnt = weight[1:] if isinstance(layer, nn.Embedding) else weight  # the first row is the padding's
            if not weight.sum().isfinite():
                return name
            if weight.dim() == 2 and (is_ours or layer is student.classifier) and learnt.numel():
                size = min(_ZEROS_IN_A_ROW, learnt.numel()) if isinstance(student, BiLSTMStudent) else learnt.numel()
                if not learnt.flatten().unfold(0, size, max(1, size // 2)).any(dim=1).all():
                    return name
    return None
