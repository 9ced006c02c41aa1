"""What the fused path needs for DeBERTa-v2 and v3, whose attention also scores how far apart two tokens are."""

from collections.abc import Iterator
from typing import Any

import torch

from tabs_kernels.encoder import Distances
from tabs_kernels.tensors import sent_to

MODEL_TYPE = "deberta-v2"
TERMS_OF_A_SCORE = 3  # the query with the key, and each of them with their distance


def fits(encoder: Any) -> bool:
    config = encoder.config
    has_both_terms = getattr(config, "relative_attention", False) and {*(config.pos_att_type or ())} >= {"c2p", "p2c"}
    return has_both_terms and encoder.encoder.conv is None


def distances_by_layer(encoder: Any, longest: int) -> Iterator[Distances]:
    """Projects only the buckets that windows of this length reach: a sentence needs a tenth of the table."""
    table = encoder.encoder.get_rel_embedding()
    # The model's own buckets of each place's distance from place 0. It reads only the lengths of these tensors.
    after = encoder.encoder.get_rel_pos(
        torch.empty(1, 0, device="cpu"), torch.empty(longest, 0, device="cpu")
    ).flatten()
    buckets = (torch.cat([-after[1:].flip(0), after]) + len(table) // 2).clamp(0, len(table) - 1)
    first, last = int(buckets[0]), int(buckets[-1])
    reached, buckets = table[first : last + 1], sent_to((buckets - first).int(), table.device)
    for layer in encoder.encoder.layer:
        block = layer.attention.self
        maps = (block.query_proj, block.key_proj) if block.share_att_key else (block.pos_query_proj, block.pos_key_proj)
        dropped = block.pos_dropout(reached)
        yield Distances(buckets, torch.cat([each(dropped) for each in maps], dim=1))
