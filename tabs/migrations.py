"""What earlier releases stored or did, in today's terms. Pure functions of plain values."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any

FEW_ITEMS = 20  # a run begun without `disjoint` cut a smaller corpus into sentences before it held some out


def held_out_rows(total: int, seed: int) -> set[int]:
    """What a run begun without `disjoint` held out: any tenth of the items."""
    return set(random.Random(seed).sample(range(total), max(1, round(0.1 * total))))


def bilstm_config(config: dict[str, Any], word_hash: Callable[[str], str]) -> dict[str, Any]:
    """Version 1 listed the words themselves. They keep their order, and so their ids."""
    if config["format_version"] > 1:
        return config
    vocabulary = dict(config["vocabulary"])
    vocabulary["word_hashes"] = list(map(word_hash, vocabulary.pop("words")))
    return config | {"vocabulary": vocabulary}


def earlier_taggings(tags: Sequence[str]) -> Iterator[list[str]]:
    """These tags, and what they were before one or two entity types were added.

    A model without a history names its sentences only in its margins, by their words together with their tags.
    """
    types = {tag[2:] for tag in tags if tag.startswith("B-")}
    for count in range(3):
        for added in combinations(types, count):
            yield ["O" if tag[2:] in added else tag for tag in tags]
