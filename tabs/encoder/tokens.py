"""Packed tokens: the sentences end to end, with no padding."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from tabs.encoder.matmul import spare_rows, with_spare_rows
from tabs_kernels.encoder import Packing


class Tokens(NamedTuple):
    inputs: dict[str, Tensor]  # the encoder's arguments that have an entry for each token, as `[tokens, ...]`
    positions: Tensor  # [tokens]: the caller's, or as the encoder itself would number them
    packing: Packing

    @property
    def device(self) -> torch.device:
        return self.positions.device

    def as_one_row(self, encoder: Any) -> dict[str, Tensor]:
        """The arguments for a batch of one row. Spare tokens, which are 0, may follow the real ones."""
        spare = spare_rows(len(self.positions), next(encoder.parameters(), self.positions))
        inputs = self.inputs | {"position_ids": self.positions}
        return {name: with_spare_rows(part, spare)[None] for name, part in inputs.items()}

    def in_fixed_shape(self) -> "Tokens":
        """Adds spare tokens, which are 0, up to one of the few shapes that a compiled graph takes."""
        packing = self.packing.in_fixed_shape()
        spare = packing.rows - len(self.positions)
        inputs = {name: with_spare_rows(part, spare) for name, part in self.inputs.items()}
        return Tokens(inputs, with_spare_rows(self.positions, spare), packing)


class Wanted(NamedTuple):
    """What a path is to return: a list with the last hidden states, `[tokens, hidden]`, and then any others."""

    hidden_states: bool = False  # as transformers lists them
    rows: Tensor | None = None  # only these tokens, and then no `hidden_states`

    def picked(self, states: list[Tensor], tokens: int) -> list[Tensor]:
        """Takes the wanted rows out of states that may end in spare rows."""
        if self.rows is not None:
            return [part.index_select(0, self.rows) for part in states]
        return [part if len(part) == tokens else part[:tokens] for part in states]


class CannotSpeedUp(Exception):
    """The call must run in the model's own way. The message says why, and what would help."""


def listed_states(output: Any) -> list[Tensor]:
    """An encoder's own output, in the order of `Wanted`."""
    return [output.last_hidden_state, *(getattr(output, "hidden_states", None) or ())]


def from_packing(encoder: Any, ids: Tensor, packing: Packing) -> Tokens:
    """Numbers the positions of sentences that were never padded, as the encoder would."""
    return Tokens({"input_ids": ids}, packing.grid.cells % packing.longest + first_position(encoder), packing)


def first_position(encoder: Any) -> int:
    """RoBERTa and its relatives count from after their padding id."""
    table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else padding + 1
