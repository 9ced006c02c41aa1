"""A training step of MiniLM in fp32, beside its matrix products alone. The two take turns on the same batches."""

import argparse
import statistics
import time
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tabs
from bench.markdown import markdown_table
from bench.race import MINI
from tabs.data.splits.division import Splits
from tabs.models.batch import Batch, pack
from tabs.training.recipe import recipe_from
from tabs.training.setup import Training, set_up
from tabs.training.step import step

_PRODUCTS = ("mm", "addmm", "_linear_pointwise")
_WARM_UP, _STEPS = 4, 20


class _Products(TorchDispatchMode):
    """Keeps a step's products, to repeat them without the rest."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, Any]] = []

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.overloadpacket.__name__ in _PRODUCTS:
            self.calls.append((function, args))
        return function(*args, **(kwargs or {}))


@torch.no_grad()
def _repeat(products: _Products) -> None:
    for function, arguments in products.calls:
        function(*arguments)


def seconds(training: Training, batch: Batch) -> tuple[float, float]:
    """Of a step, and of its products."""
    start = time.perf_counter()
    step(training, batch)
    whole = time.perf_counter() - start
    with _Products() as products:
        step(training, batch)
    start = time.perf_counter()
    _repeat(products)
    return whole, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", required=True)
    parser.add_argument("--dev", required=True)
    given = parser.parse_args()
    recipe = recipe_from({"model": MINI, "select": "none", "precision": "fp32", "device": "cpu"})
    training = set_up(Splits(tabs.read(given.train), tabs.read(given.dev)), recipe)
    training.tagger.train()
    batches = torch.randperm(len(training.examples)).split(recipe.training.batch_size)[: _WARM_UP + _STEPS]
    times = [seconds(training, pack(training.examples, ids.tolist(), training.tagger.device)) for ids in batches]
    whole, products = (1000 * statistics.mean(part) for part in zip(*times[_WARM_UP:], strict=True))
    header = ["A step, ms", "Its matrix products alone", "Ratio"]
    print(markdown_table(header, [[f"{whole:.0f}", f"{products:.0f}", f"{whole / products:.2f}"]]))


if __name__ == "__main__":
    main()
