"""An encoder that cannot be packed runs on a few groups of sentences of like length, each with little padding."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tabs.models.packed.tokens import Tokens
from tabs.models.packed.views import quick_layers, view_of
from tabs_kernels.tensors import sent_to

# What another pass through the layers costs, in tokens: on a CPU it reads every weight, on a GPU it launches kernels.
_PASS_ON_CPU, _PASS_ELSEWHERE = 160, 8192


def encode(encoder: Any, tokens: Tokens, wanted: Tensor | None = None, in_int8: bool = False) -> Tensor:
    """The last hidden states of the tokens numbered in `wanted`, or of all."""
    view, device = view_of(encoder, swaps=quick_layers(tokens.ids.is_cpu, in_int8)), tokens.ids.device
    starts, lengths = tokens.packing.offsets.numpy()[:-1], tokens.packing.lengths.numpy()
    embedded = view.get_input_embeddings()(tokens.ids)  # once, since each look-up's gradient is as large as the table
    parts, cells = list[Tensor](), np.empty(len(tokens.ids), np.int64)
    for group in by_length(lengths, _PASS_ON_CPU if tokens.ids.is_cpu else _PASS_ELSEWHERE):
        columns = np.arange(lengths[group].max())
        filled = columns < lengths[group, None]
        rows = starts[group, None] + columns * filled
        cells[rows[filled]] = sum(len(part) for part in parts) + np.flatnonzero(filled)
        indices, mask = sent_to(torch.from_numpy(np.stack([rows, filled])), device)
        inputs = {"inputs_embeds": torch.embedding(embedded, indices), "position_ids": tokens.positions[indices]}
        if tokens.types is not None:
            inputs["token_type_ids"] = tokens.types[indices]
        parts.append(view(**inputs, attention_mask=mask)[0].flatten(0, 1))
    places = sent_to(torch.from_numpy(cells), device)
    return torch.cat(parts).index_select(0, places if wanted is None else places[wanted])


def by_length(lengths: NDArray[np.int64], pass_cost: int) -> list[NDArray[np.int64]]:
    """The groups of sentences with the fewest padded tokens in all, where each group adds `pass_cost`."""
    widths, counts = np.unique(lengths, return_counts=True)
    ends = np.concatenate([[0], counts.cumsum()])
    least, first = np.zeros(len(ends), np.int64), np.zeros(len(ends), np.int64)
    for end in range(1, len(ends)):
        costs = least[:end] + (ends[end] - ends[:end]) * widths[end - 1] + pass_cost
        first[end], least[end] = costs.argmin(), costs.min()
    order, groups, end = lengths.argsort(kind="stable"), [], len(widths)
    while end:
        groups.append(order[ends[first[end]] : ends[end]])
        end = int(first[end])
    return groups
