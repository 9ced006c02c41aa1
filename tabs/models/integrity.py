"""What would let a saved model predict wrongly, in silence. One without a list of contents is judged by its signs."""

from pathlib import Path

import torch
from torch import nn

from tabs import migrations, storage
from tabs.errors import InputError
from tabs.models.bilstm import CONFIG_FILE, BiLSTMStudent
from tabs.models.manifest import CONTENTS_FILE, checksum, read_contents
from tabs.models.student import Student

CARD_TITLE = "# A token classifier trained with tabs"
_ZEROS_IN_A_ROW = 32  # a quarter of the least that a disk loses at once


def is_own(folder: Path) -> bool:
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
    """The kind that it was saved with, by its list of contents, its card or its run's metrics."""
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
