"""Runs Trainer scripts side by side, each in its own process. They take turns, so the machine's drift hits all."""

import multiprocessing
import resource
import time
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import transformers

import tabs
from bench.corpora import splits
from bench.shapes import SHAPES, random_model
from tabs.benchmarks import trainer_script

MINI, TINY = "sentence-transformers/all-MiniLM-L6-v2", "google/bert_uncased_L-2_H-128_A-2"
_RATES = {MINI: 2e-4, TINY: 5e-4}
_WARM_TURNS = 1  # of a run that is timed in part


@dataclass(frozen=True)
class Script:
    way: str  # a key of trainer_script.WAYS, or "tabs.train"
    model: str = MINI  # a pretrained one, or a key of SHAPES, which gets MiniLM's tokenizer
    task: str = "conll"  # or "misc", or "penn"
    seed: int = 0
    epochs: float = 3
    sentences: int | None = None
    every: int | None = None  # takes a turn in one round of so many. None: in each round, to its end, and is scored


def race(scripts: list[Script], corpora: Path, steps_a_turn: int = 1, rounds: int | None = None) -> list[dict]:
    """Ends after `rounds`, or with the scripts that run to their end. The others' time is scaled to all their steps."""
    context, pipes = multiprocessing.get_context("spawn"), []
    for script in scripts:
        ours, theirs = context.Pipe()
        context.Process(target=_contend, args=(script, corpora, steps_a_turn, theirs), daemon=True).start()
        theirs.close()  # so that a script which dies is noticed
        pipes.append(ours)
    steps, turns = [pipe.recv() for pipe in pipes], [list[float]() for _ in scripts]
    running, number = set(range(len(scripts))), 0
    while number < rounds if rounds else any(scripts[at].every is None for at in running):
        for at in sorted(running, reverse=number % 2 == 1):
            if number % (scripts[at].every or 1) == 0:
                began = time.perf_counter()
                pipes[at].send(True)
                running -= set() if pipes[at].recv() else {at}
                turns[at].append(time.perf_counter() - began)
        number += 1
    results = []
    for script, pipe, planned, times in zip(scripts, pipes, steps, turns, strict=True):
        pipe.send(False)
        found = asdict(script) | pipe.recv() | {"seconds": sum(times)}
        if script.every:
            found["timed_steps"] = steps_a_turn * len(times[_WARM_TURNS:])
            found["seconds"] = sum(times[_WARM_TURNS:]) * planned / found["timed_steps"]
        results.append(found | {"planned_steps": planned})
    return results


class _Turns(transformers.TrainerCallback):
    def __init__(self, pipe: Connection, steps_a_turn: int) -> None:
        self._pipe, self._steps_a_turn, self.was_stopped = pipe, steps_a_turn, False

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step % self._steps_a_turn == 0:
            self._pipe.send(True)
            self.was_stopped = not self._pipe.recv()
            control.should_training_stop |= self.was_stopped

    def on_train_end(self, *_: Any, **__: Any) -> None:
        if not self.was_stopped:
            self._pipe.send(False)
            self._pipe.recv()


def _contend(script: Script, corpora: Path, steps_a_turn: int, pipe: Connection) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    train, dev = splits(script.task, corpora, script.sentences, parts=2)
    labels = sorted({tag for sentence in train + dev for tag in sentence.tags})
    transformers.set_seed(script.seed)
    if script.model in SHAPES:
        model = random_model(script.model, len(labels))
    else:
        model = transformers.AutoModelForTokenClassification.from_pretrained(
            script.model, id2label=dict(enumerate(labels)), dtype=torch.float32
        )
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINI if script.model in SHAPES else script.model)
    if script.model in SHAPES:
        tokenizer.model_input_names = ["input_ids", "attention_mask"]  # not every family takes token types
    rows = [trainer_script.encoded(tokenizer, part, labels) for part in (train, dev)]
    _ = tabs.train  # loaded off the clock, as Trainer is
    pipe.send(round(script.epochs * -(-len(train) // 32)))
    pipe.recv()
    turns = _Turns(pipe, steps_a_turn)
    if script.way == "tabs.train":
        options = {"select": "none", "epochs": script.epochs, "seed": script.seed}
        found = {"f1": 100 * tabs.train(train, dev, model=script.model, **options).metrics["dev"]["f1"]}
        turns.on_train_end()
    else:
        found = trainer_script.run(
            *(script.way, model, tokenizer, rows[0], None if script.every else rows[1]),
            callbacks=[turns],
            learning_rate=_RATES.get(script.model, 5e-5),
            warmup_steps=min(40, len(train) // 320),
            num_train_epochs=script.epochs,
            seed=script.seed,
        )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu"
    pipe.send(found | {"peak_mib": peak, "threads": torch.get_num_threads(), "device": device})
