"""Packed tokens, and the way to them from a padded batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tabs_kernels.encoder import Packing, attention
from tabs_kernels.tensors import sent_to


def _attention(layer: nn.Module, *arguments: Any) -> Tensor:
    return attention(*arguments)


def _product(layer: nn.Module, linear: Callable[..., Tensor], values: Tensor) -> Tensor:
    return linear(values)


class Tokens(NamedTuple):
    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens], as the encoder itself would number them
    types: Tensor | None  # [tokens]
    packing: Packing
    attention: Callable[..., Tensor] = _attention  # takes the layer, and then the kernel's arguments
    product: Callable[..., Tensor] = _product  # takes a layer, one of `matmul.linears`, and its input

    def subset(self, kept: NDArray[np.bool_]) -> tuple["Tokens", Tensor]:
        """The tokens marked in `kept`, `[tokens]`, and their indices."""
        lengths = np.add.reduceat(kept.astype(np.int64), self.packing.offsets.numpy()[:-1])
        rows = sent_to(torch.from_numpy(np.flatnonzero(kept)), self.ids.device)
        types = None if self.types is None else self.types[rows]
        return Tokens(self.ids[rows], self.positions[rows], types, _packing(lengths[lengths > 0], rows.device)), rows

    def in_fixed_shape(self) -> "Tokens":
        """As `Packing.in_fixed_shape`. The spare tokens are 0."""
        packing = self.packing.in_fixed_shape()
        spare = 0, packing.rows - len(self.ids)
        types = None if self.types is None else nn.functional.pad(self.types, spare)
        return Tokens(nn.functional.pad(self.ids, spare), nn.functional.pad(self.positions, spare), types, packing)


class Unpadded(NamedTuple):
    tokens: Tokens
    cells: Tensor  # [tokens], into the flattened batch
    mask: NDArray[np.bool_]  # [batch, length]
    ids: NDArray[np.int64]  # [batch, length]
    labels: NDArray[np.int64] | None  # [batch, length]

    @property
    def is_left_padded(self) -> bool:
        return not self.mask[:, 0].all()

    def padded(self, states: Tensor) -> Tensor:
        """From `[tokens, hidden]` to `[batch, length, hidden]`, with zeros for the padding."""
        grid = states.new_zeros(self.mask.size, states.shape[1])
        return grid.index_copy_(0, self.cells, states).view(*self.mask.shape, -1)


class PackedCall(NamedTuple):
    """An encoder's call, before it has run."""

    encode: Callable[..., Tensor]  # one of `PATHS`
    encoder: Any
    tokens: Tokens
    features: Callable[[Tensor], Tensor]  # from all tokens' states, the classifier's input without dropout


class NotPackable(Exception):
    """Packing would change this call's result. The message says why."""


def unpad(
    encoder: Any,
    input_ids: Tensor,
    attention_mask: Tensor | None = None,
    token_type_ids: Tensor | None = None,
    labels: Tensor | None = None,
) -> Unpadded:
    """The host waits for the device once."""
    ids, mask, types = input_ids, attention_mask, token_type_ids
    parts = {"ids": ids, "mask": mask, "types": types, "labels": labels}
    given = {name: part for name, part in parts.items() if part is not None}
    if not all(isinstance(part, Tensor) and part.dim() == 2 and part.shape == ids.shape for part in given.values()):
        raise NotPackable("its ids, mask, token types and labels are not all [batch, length]")
    if ids.device.type in ("meta", "xla") or (ids.is_cuda and torch.cuda.is_current_stream_capturing()):
        raise NotPackable("its device needs every batch to have one shape")
    if mask is not None and mask.is_floating_point():
        given["mask"] = (mask == 1) + 2 * ((mask != 1) & (mask != 0))
    host = dict(zip(given, torch.stack([part.to(ids.device) for part in given.values()]).cpu().numpy(), strict=True))
    filled = host["mask"] == 1 if mask is not None else np.ones(ids.shape, bool)
    if mask is not None and host["mask"][~filled].any():
        raise NotPackable("its attention mask holds more than 0 and 1")
    if not filled.size or ((filled[:, 1:] > filled[:, :-1]).sum(axis=1) + filled[:, 0] != 1).any():
        raise NotPackable("a row of its attention mask is empty or has holes")
    if labels is not None and (host["labels"][~filled] >= 0).any():
        raise NotPackable("its padding has labels; pad them with -100")

    columns = [np.flatnonzero(filled), host["ids"][filled], _positions(encoder, host["ids"])[filled]]
    columns += [host["types"][filled]] if types is not None else []
    cells, ids, positions, *rest = sent_to(torch.from_numpy(np.stack(columns).astype(np.int64)), ids.device)
    tokens = Tokens(ids, positions, rest[0] if rest else None, _packing(filled.sum(axis=1), ids.device))
    return Unpadded(tokens, cells, filled, host["ids"], host.get("labels"))


def from_packing(encoder: Any, ids: Tensor, packing: Packing) -> Tokens:
    """For sentences that were never padded."""
    return Tokens(ids, packing.grid.cells % packing.longest + first_position(encoder), None, packing)


def first_position(encoder: Any) -> int:
    """RoBERTa and its relatives count from after their padding id."""
    table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else padding + 1


def _positions(encoder: Any, ids: NDArray[np.int64]) -> NDArray[np.int64]:
    if not (first := first_position(encoder)):
        return np.broadcast_to(np.arange(ids.shape[1]), ids.shape)
    counted = ids != first - 1
    return counted.cumsum(axis=1) * counted + first - 1


def _packing(lengths: NDArray[np.int64], device: torch.device) -> Packing:
    offsets = torch.from_numpy(np.concatenate([[0], lengths.cumsum()]))
    return Packing(offsets, sent_to(offsets, device))
