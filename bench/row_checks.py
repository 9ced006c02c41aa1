"""What a Selector's checks, and carrying indices, add to a step of a plain loop.

python -m bench.row_checks --train F [--model M]
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
import transformers
from datasets import Dataset

import tabs
from bench import stock
from bench.report import markdown_table
from bench.workloads import TINY_BERT
from tabs.data.splits import Splits
from tabs.integrations import row_indices


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", required=True)
    parser.add_argument("--model", default=TINY_BERT)
    given = parser.parse_args()
    corpus, seconds = tabs.read(given.train), Counter[str]()
    tagger = stock.student(given.model, Splits(corpus, corpus), seed=0)
    model, dataset = tagger.student.model.train(), Dataset.from_list(stock.items(tagger, corpus))

    def timed(part: str, owner: Any, *names: str) -> None:
        def wrapped(function: Callable[..., Any]) -> Callable[..., Any]:
            def call(*args: Any, **kwargs: Any) -> Any:
                began = time.perf_counter()
                result = function(*args, **kwargs)
                seconds[part] += time.perf_counter() - began
                return result

            return call

        for name in names:
            setattr(owner, name, wrapped(getattr(owner, name)))

    selector = tabs.Selector(model, dataset, epochs=1)
    timed("checking the rows", selector._tracker, "saw", "end_epoch")
    timed("finding the pass and the packing", selector._reader, "read")
    timed("carrying indices", row_indices, "fields_of", "_places_of_rows")
    loader = selector.loader(32, transformers.DataCollatorForTokenClassification(tagger.student.tokenizer))
    optimizer, began = torch.optim.Adam(model.parameters(), 5e-4, fused=True), time.perf_counter()
    for batch, indices in loader:
        loss = model(**batch).loss
        selector.observe(batch["labels"], indices=indices)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    selector.end_epoch()
    total, steps = time.perf_counter() - began, selector.history[0].steps
    parts = [*seconds.items(), ("the whole step", total)]
    rows = [[part, f"{1000 * spent / steps:.2f}", f"{spent / total:.1%}"] for part, spent in parts]
    print(markdown_table(["", "ms a step", "share"], rows))


if __name__ == "__main__":
    main()
