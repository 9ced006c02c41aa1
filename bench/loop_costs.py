"""Our loop on all data, with the tiny BERT: beside transformers' Trainer, and on a corpus ten times the size.

python -m bench.loop_costs trainer|scale --train F --dev F
"""

import re
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean

import transformers

from bench.command import print_comparison
from bench.workloads import TINY_BERT, TINY_LR
from tabs.data.splits import Splits
from tabs.models.settings import ModelSettings
from tabs.models.tagger import Tagger
from tabs.reports.comparison import Spread
from tabs.reports.scores import score
from tabs.training.loop import Training
from tabs.training.settings import SelectionSettings, TrainingSettings

EPOCHS, SEEDS = 2, 3


def our_run(splits: Splits, seed: int) -> tuple[float, float]:
    """Seconds of training, and dev F1."""
    settings = TrainingSettings(lr=TINY_LR, classifier_lr=TINY_LR, seed=seed)  # one rate, as Trainer has
    metrics = Training(splits, ModelSettings(TINY_BERT), SelectionSettings("none", EPOCHS), settings).run()
    return metrics["seconds"]["total"], metrics["dev"]["f1"]


def trainer_run(splits: Splits, seed: int, **options: str) -> tuple[float, float]:
    transformers.set_seed(seed)
    tagger = Tagger.create(ModelSettings(TINY_BERT), splits.labels(), splits.train.sentences)
    items = []
    for encoded, labels in tagger.examples(splits.train.sentences):
        for ids, first_pieces in zip(encoded.ids, encoded.first_pieces, strict=True):
            by_piece, labels = dict(zip(first_pieces.tolist(), labels, strict=False)), labels[len(first_pieces) :]
            items.append({"input_ids": ids.tolist(), "labels": [by_piece.get(at, -100) for at in range(len(ids))]})
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=EPOCHS,
            per_device_train_batch_size=32,
            learning_rate=TINY_LR,
            seed=seed,
            save_strategy="no",
            disable_tqdm=True,
            **options,
        )
        collator = transformers.DataCollatorForTokenClassification(tagger.student.tokenizer)
        trainer, start = transformers.Trainer(tagger.student.model, arguments, collator, items), time.perf_counter()
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        seconds = time.perf_counter() - start
    tags, _ = tagger.tag_examples(tagger.examples(splits.dev.sentences))
    f1 = score([sentence.tags for sentence in splits.dev.sentences], tags, entities=splits.has_entities)["f1"]
    return seconds, f1


def compare_trainer(splits: Splits) -> list[list[str]]:
    loops = {
        "tabs": our_run,
        "Trainer": trainer_run,
        "Trainer, grouped by length": partial(trainer_run, train_sampling_strategy="group_by_length"),
    }
    # The loops take turns, so that a slow spell of the machine does not fall on one of them.
    rounds = [[loop(splits, seed) for loop in loops.values()] for seed in range(SEEDS)]
    ours = mean(results[0][0] for results in rounds)
    rows = [["Loop", "Seconds an epoch", "tabs takes", f"Dev F1 after {EPOCHS} epochs"]]
    for name, results in zip(loops, zip(*rounds, strict=True), strict=True):
        epoch, f1 = Spread.of([seconds / EPOCHS for seconds, _ in results]), Spread.of([100 * f1 for _, f1 in results])
        share = ours / EPOCHS / epoch.mean
        rows.append([name, f"{epoch:.1f}", f"{share:.0%}", f"{f1:.2f}"])
    return rows


def compare_scale(splits: Splits) -> list[list[str]]:
    def note_epoch(epoch: dict) -> None:
        resident = int(re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1])
        rows[-1].append(f"{epoch['seconds']:.1f} s, {resident / 1024:.0f} MiB")

    rows = [["Sentences", "Epoch 1", "Epoch 2", "Epoch 3"]]
    for copies in (1, 10):
        larger = replace(splits, train=replace(splits.train, sentences=splits.train.sentences * copies))
        rows.append([f"{len(larger.train.sentences):,}"])
        Training(larger, ModelSettings(TINY_BERT), SelectionSettings("auto", 3), TrainingSettings()).run(note_epoch)
    return rows


if __name__ == "__main__":
    print_comparison(__doc__, {"trainer": compare_trainer, "scale": compare_scale})
