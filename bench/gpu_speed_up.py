"""`tabs.speed_up` beside the stock Trainer on a GPU, with random weights. A row is printed as it ends."""

import argparse
import copy
import random
import statistics

import torch
import transformers

from bench.markdown import markdown_table
from bench.shapes import random_model, word_tokenizer
from bench.workloads import DEVICE, ON_GPU, REHEARSAL
from tabs.benchmarks import trainer_script

# The family, the batch size, the sentences that an item joins, and whether autocast is on.
ROWS = [
    ("BERT-base", 32, 1, True),
    ("BERT-base", 32, 1, False),
    ("BERT-base", 512, 1, True),
    ("BERT-base", 32, 12, True),
    ("MiniLM", 32, 1, True),
    *((family, size, 1, True) for family in ("DistilBERT", "ModernBERT", "DeBERTa-v3") for size in (32, 512)),
]
_TIMED, _ROUNDS = (range(1, 2), 1) if REHEARSAL else (range(4, 16), 3)


def made_up_rows(count: int, joined: int) -> list[trainer_script.Row]:
    """Lengths in sub-words as CoNLL-2003 has them: many short rows of tables, and a long tail."""
    chance, rows = random.Random(0), []
    for _ in range(count):
        length = sum(4 + round(chance.gammavariate(1.6, 10)) for _ in range(chance.randint(1, 2 * joined - 1)))
        ids = chance.choices(range(5, 1000), k=min(length, 512))
        rows.append({"input_ids": ids, "labels": [each % 9 for each in ids]})
    return rows


def milliseconds(way: str, model: torch.nn.Module, rows: list, size: int, bf16: bool) -> float:
    options = {"per_device_train_batch_size": size, "bf16": bf16 and ON_GPU, "timed_steps": _TIMED}
    found = trainer_script.run(way, copy.deepcopy(model), word_tokenizer(), rows, **options)
    return 1000 * found["seconds"] / found["steps"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, help="by their numbers; by default all")
    numbers = parser.parse_args().rows or range(1 if REHEARSAL else len(ROWS))
    transformers.logging.set_verbosity_error()
    print(markdown_table(["Model", "Batch", "Precision", "Stock, ms a step", "speed_up", "Times as fast"], []))
    for family, size, joined, bf16 in (ROWS[number] for number in numbers):
        with DEVICE:
            model = random_model(family, 9, is_tiny=REHEARSAL)
        rows = made_up_rows(size * _TIMED.stop, joined)
        rounds = [[milliseconds(way, model, rows, size, bf16) for way in ("stock", "auto")] for _ in range(_ROUNDS)]
        stock, ours = map(statistics.median, zip(*rounds, strict=True))
        times = f"{stock:.1f} | {ours:.1f} | {stock / ours:.2f}" if ON_GPU else "not timed | |"
        items = "sentences" if joined == 1 else "documents"
        print(f"| {family} | {size} {items} | {'bf16' if bf16 else 'fp32'} | {times} |", flush=True)


if __name__ == "__main__":
    main()
