"""Counts what the Triton vote does, by listening to its functions under the interpreter."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import product
from typing import Any
from unittest.mock import patch

import numpy as np

from tabs_kernels.vote import triton_draws, triton_kernel, triton_weight_cache


@dataclass
class Work:
    unsure: int = 0  # tokens that the screen left
    rows: int = 0  # of features that reached the n products, padding included
    draws: Counter[tuple[int, int, int]] = field(default_factory=Counter)  # by class, draw and unit
    drawn_for_another: int = 0  # weights that a program drew because it found them missing in the weight cache


@contextmanager
def counting() -> Iterator[Work]:
    work = Work()
    screen, products = triton_kernel.screen, triton_kernel.tags_by_weights
    draw_rows, complete_weight_cache = triton_weight_cache.draw_rows, triton_kernel.complete_weight_cache

    def screened(*arguments: Any) -> Any:
        b_label, m_broken, m_unsure = screen(*arguments)
        work.unsure += int(_values(m_unsure).sum())
        return b_label, m_broken, m_unsure

    def multiplied(tokens: Any, teacher: Any, weight_cache: Any, b_slot: Any, *others: Any) -> Any:
        work.rows += len(_values(b_slot))
        return products(tokens, teacher, weight_cache, b_slot, *others)

    def drawn(teacher: Any, class_block: Any, unit_block: Any, b_row: Any, config: Any) -> Any:
        classes, draws, hidden = (_values(size).item() for size in (teacher.classes, teacher.draws, teacher.hidden))
        first_class, first_unit = _values(class_block).item() * config.BC, _values(unit_block).item() * config.BK
        rows = [(first_class + row // config.BN, row % config.BN) for row in _values(b_row).tolist()]
        units = range(first_unit, min(first_unit + config.BK, hidden + 1))
        work.draws.update((*row, unit) for row, unit in product(rows, units) if row[0] < classes and row[1] < draws)
        return draw_rows(teacher, class_block, unit_block, b_row, config)

    def completed(weight_cache: Any, teacher: Any, config: Any) -> None:
        before = work.draws.total()
        complete_weight_cache(weight_cache, teacher, config)
        work.drawn_for_another += work.draws.total() - before

    with ExitStack() as patches:
        patches.enter_context(patch.multiple(triton_kernel, screen=screened, tags_by_weights=multiplied))
        patches.enter_context(patch.object(triton_kernel, "complete_weight_cache", completed))
        for module in (triton_weight_cache, triton_draws):
            patches.enter_context(patch.object(module, "draw_rows", drawn))
        yield work


def _values(value: Any) -> np.ndarray:
    """The interpreter holds a tensor's values in NumPy, and a loop's counter as a plain number."""
    return np.asarray(value if isinstance(value, int) else value.handle.data)
