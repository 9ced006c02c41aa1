"""An ordinary Trainer script for token classification, timed with and without tabs."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from statistics import mean
from typing import Any

import torch
import transformers

from tabs.data.corpus import Sentence
from tabs.encoder.speed_up import savings, speed_up
from tabs.integrations.trainer import SelectiveTrainer
from tabs.models.batch import IGNORED
from tabs.models.hardware import choose_device, uses_bf16
from tabs.reports.evaluation import evaluate

Row = dict[str, list[int]]
WAYS = {
    "stock": "the stock Trainer",
    "strongest": "the strongest script (batches grouped by length)",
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
    timed_steps: int | None = None,
    warm_steps: int = 1,
    between_steps: Callable[[], object] | None = None,
    **arguments: Any,
) -> dict[str, Any]:
    """Trains in one of the `WAYS`, with `arguments` for TrainingArguments, and scores `dev`.

    With `timed_steps`, the run stops after `warm_steps` and that many more, whose time is scaled up to a whole run.
    The clock stands still while `between_steps` runs.
    """
    device = choose_device("auto")
    if way in ("none", "auto"):
        speed_up(model, select=way)
    if way == "strongest":  # the best without tabs: batches of like length, and bf16 where it is quicker
        is_version_4 = hasattr(transformers.TrainingArguments, "group_by_length")
        arguments |= {"group_by_length": True} if is_version_4 else {"train_sampling_strategy": "group_by_length"}
        arguments["bf16"] = uses_bf16("auto", device, model.config.hidden_size)
    defaults = {"per_device_train_batch_size": 32, "use_cpu": device.type == "cpu"}
    quiet = {"save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True, "report_to": []}
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(folder, **defaults | quiet | arguments)
        collator = transformers.DataCollatorForTokenClassification(tokenizer)
        clock = _Clock(timed_steps and warm_steps + timed_steps, between_steps)
        kind: Callable[..., Any] = SelectiveTrainer if way == "selective" else transformers.Trainer
        trainer = kind(model, settings, collator, train, callbacks=[clock])
        trainer.remove_callback(transformers.PrinterCallback)
        clock.began = _now()
        steps = trainer.train().global_step
        seconds = sum(clock.laps) + _now() - clock.began
    result = {"seconds": seconds, "steps": steps, "bf16": settings.bf16}
    if timed_steps:
        laps, steps = clock.laps[warm_steps:], trainer.state.max_steps
        result |= {"seconds": mean(laps) * steps, "steps": steps, "timed_steps": len(laps)}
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


class _Clock(transformers.TrainerCallback):
    def __init__(self, last_step: int | None, between_steps: Callable[[], object] | None) -> None:
        self._last_step, self._between_steps, self.began = last_step, between_steps, 0.0
        self.laps: list[float] = []  # each step's seconds

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not (self._last_step or self._between_steps):
            return  # waiting for a GPU after each step would slow a run that is only timed as a whole
        self.laps.append(_now() - self.began)
        control.should_training_stop |= state.global_step == self._last_step
        if self._between_steps:
            self._between_steps()
        self.began = _now()


def _now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()
