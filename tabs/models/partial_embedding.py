"""An embedding that trains only the rows that a corpus uses."""

import torch
from torch import Tensor, nn

from tabs.encoder.embedding import look_up


class PartialEmbedding(nn.Module):
    """Without weight decay Adam would not change the other rows, but it would still spend time on them."""

    slots: Tensor
    rows: Tensor

    def __init__(self, full: nn.Embedding, rows: Tensor) -> None:
        super().__init__()
        self.full = full.requires_grad_(False)
        rows = rows.to(full.weight.device)
        slots = torch.full((full.num_embeddings,), -1, device=rows.device)
        slots[rows] = torch.arange(len(rows), device=rows.device)
        self.register_buffer("rows", rows, persistent=False)
        self.register_buffer("slots", slots, persistent=False)
        self.trained = nn.Parameter(full.weight[rows].clone())
        has_padding = full.padding_idx is not None and slots[full.padding_idx] >= 0
        self.padding_slot = int(slots[full.padding_idx]) if has_padding else None

    def forward(self, ids: Tensor) -> Tensor:
        slots = self.slots[ids]
        trained = look_up(self.trained, slots.clamp(min=0), self.padding_slot)
        return trained if self.training else torch.where(slots[..., None] >= 0, trained, self.full(ids))

    def merged(self) -> nn.Embedding:
        """The ordinary embedding, with the trained rows written back."""
        with torch.no_grad():
            self.full.weight[self.rows] = self.trained
        return self.full
