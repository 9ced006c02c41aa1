"""The grouped path: the encoder's own forward pass on a few groups of like length, each with little padding."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tabs.encoder import break_even, padded
from tabs.encoder.linear import Products
from tabs.encoder.tokens import Tokens, Wanted, listed_states
from tabs.encoder.views import quick_view
from tabs_kernels.encoder import without_cudnn_attention
from tabs_kernels.tensors import sent_to


def encode(
    encoder: Any, tokens: Tokens, products: Products, wanted: Wanted, pass_cost: int | None = None
) -> list[Tensor]:
    device, inputs = tokens.device, tokens.inputs | {"position_ids": tokens.positions}
    starts, lengths = tokens.packing.offsets.numpy()[:-1], tokens.packing.lengths.numpy()
    if "input_ids" in inputs:  # once, since each look-up's gradient is as large as the table
        inputs["inputs_embeds"] = quick_view(encoder.get_input_embeddings(), products, device)(inputs.pop("input_ids"))
    if pass_cost is None:
        pass_cost = break_even.cost_of_a_pass(encoder, device)
    flags = {"output_hidden_states": wanted.hidden_states, "return_dict": True}
    outputs, cells, done = [], np.empty(len(tokens.positions), np.int64), 0
    for group in by_length(lengths, pass_cost):
        columns = np.arange(lengths[group].max())
        real = columns < lengths[group, None]
        rows = starts[group, None] + columns * real
        cells[rows[real]], done = done + np.flatnonzero(real), done + real.size
        indices, mask = sent_to(torch.from_numpy(np.stack([rows, real])), device)
        arguments = {
            name: part.index_select(0, indices.flatten()).unflatten(0, real.shape) for name, part in inputs.items()
        }
        with without_cudnn_attention():
            outputs.append(listed_states(padded.run(encoder, arguments | flags | {"attention_mask": mask}, products)))
    places = sent_to(torch.from_numpy(cells), device)
    places = places if wanted.rows is None else places[wanted.rows]
    joined = (torch.cat([part.flatten(0, 1) for part in parts]) for parts in zip(*outputs, strict=True))
    return [states.index_select(0, places) for states in joined]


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
