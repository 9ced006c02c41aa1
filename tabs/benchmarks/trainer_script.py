"""An ordinary Trainer script for token classification, timed with and without our one line."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import torch
import transformers

from tabs.data.corpus import Sentence
from tabs.encoder.speed_up import savings, speed_up
from tabs.integrations.trainer import SelectiveTrainer
from tabs.models.batch import IGNORED
from tabs.reports.evaluation import evaluate

Row = dict[str, list[int]]
WAYS = {
    "stock": "the stock Trainer",
    "grouped": "batches grouped by length",
    "none": 'speed_up(model, select="none")',
    "auto": "speed_up(model)",
    "selective": "SelectiveTrainer",
}


def encoded(tokenizer: Any, sentences: Sequence[Sentence], labels: Sequence[str]) -> list[Row]:
    """Each word's label goes on its first sub-word."""
    found = tokenizer([list(sentence.tokens) for sentence in sentences], is_split_into_words=True, truncation=True)
    numbers, rows = {label: at for at, label in enumerate(labels)}, []
    for at, sentence in enumerate(sentences):
        words = found.word_ids(at)
        tags = [
            IGNORED if word is None or word == before else numbers[sentence.tags[word]]
            for before, word in zip([None, *words], words, strict=False)
        ]
        rows.append({name: values[at] for name, values in found.items()} | {"labels": tags})
    return rows


def run(
    way: str,
    model: Any,
    tokenizer: Any,
    train: list[Row],
    dev: list[Row] | None = None,
    *,
    timed_steps: range | None = None,
    callbacks: Sequence[Any] = (),
    **arguments: Any,
) -> dict[str, Any]:
    """Trains, and scores `dev`. With `timed_steps`, only those are timed, and the run ends after them.

    `arguments` are TrainingArguments'.
    """
    if way in ("none", "auto"):
        speed_up(model, select=way)
    if way == "grouped":
        arguments["train_sampling_strategy"] = "group_by_length"
    quiet = {"save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True, "report_to": []}
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder, **{"per_device_train_batch_size": 32, "dataloader_pin_memory": _has_gpu()} | quiet | arguments
        )
        timer, collator = _Timer(timed_steps), transformers.DataCollatorForTokenClassification(tokenizer)
        kind: Callable[..., Any] = SelectiveTrainer if way == "selective" else transformers.Trainer
        trainer = kind(model, settings, collator, train, callbacks=[timer, *callbacks])
        trainer.remove_callback(transformers.PrinterCallback)
        timer.began = _now()
        steps = trainer.train().global_step
        result: dict[str, Any] = {
            "seconds": (timer.ended or _now()) - timer.began,
            "steps": len(timed_steps or range(steps)),
        }
    if way in ("none", "auto", "selective"):
        result["savings"] = asdict(savings(model))
    return result if dev is None else result | {"f1": 100 * _score(model, collator, dev)}


def _score(model: Any, collator: Any, rows: list[Row]) -> float:
    gold, predicted, names = [], [], model.eval().config.id2label
    rows = sorted(rows, key=lambda row: len(row["labels"]))
    for start in range(0, len(rows), 128):
        batch = collator(rows[start : start + 128])
        labels = batch.pop("labels")
        with torch.no_grad():
            best = model(**batch.to(model.device)).logits.argmax(dim=-1).cpu()
        for found, wanted in zip(best, labels, strict=True):
            predicted.append([names[tag] for tag in found[wanted != IGNORED].tolist()])
            gold.append([names[tag] for tag in wanted[wanted != IGNORED].tolist()])
    return float(evaluate(gold, predicted)["f1"])


class _Timer(transformers.TrainerCallback):
    def __init__(self, steps: range | None) -> None:
        self._steps, self.began, self.ended = steps, 0.0, 0.0

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._steps and state.global_step == self._steps.start:
            self.began = _now()
        if self._steps and state.global_step == self._steps.stop:
            self.ended, control.should_training_stop = _now(), True


def _has_gpu() -> bool:
    return torch.cuda.is_available()


def _now() -> float:
    if _has_gpu():
        torch.cuda.synchronize()
    return time.perf_counter()
