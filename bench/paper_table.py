"""The paper's table and plots, with its settings. Each run is saved as it ends, and skipped once saved.

python -m bench.paper_table --preset bilstm --train F --dev F --test F --out DIR [--select POLICY ...] [--seeds N]
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bench.markdown import markdown_table
from bench.race import TINY
from bench.selection import unscored_pauses
from tabs.cli import flags, training_flags
from tabs.models.settings import ModelSettings
from tabs.reports.comparison import Spread, delta
from tabs.selection.settings import SelectionSettings
from tabs.training.final_metrics import conclude
from tabs.training.folder.ownership import read_metrics
from tabs.training.settings import TrainingSettings
from tabs.training.setup import Training
from tabs.training.study import Study

RESULTS = Path(__file__).parent / "results" / "paper"  # a folder for each preset, of runs on CoNLL-2003 English
_plain_adam = partial(TrainingSettings, fit_head=False, beta2=0.999)
_BERT = _plain_adam(8, 4e-5, "constant", classifier_lr=4e-5)
PRESETS = {  # model, epochs, settings
    "bert": ("google-bert/bert-base-cased", 10, _BERT),
    "bert-es": ("dccuchile/bert-base-spanish-wwm-cased", 10, _BERT),
    "bert-nl": ("GroNLP/bert-base-dutch-cased", 10, _BERT),
    "bilstm": ("bilstm", 30, _plain_adam(64, 4e-3, "constant", classifier_lr=4e-3)),
    "tiny": (TINY, 10, _plain_adam(32, 5e-4, "linear")),
}
METHODS = {"paper": "teacher-aware", "none": "standard", "topk": "Top-k", "auto": "`auto`"}
PUBLISHED = {  # iterations and test F1
    "bert": {"paper": (9134, 89.05), "none": (18740, 88.84)},
    "bilstm": {"paper": (2492, 76.70), "none": (6600, 76.77), "topk": (6600, 73.59)},
}
_STUDENTS = {"bert": "BERT-base", "bilstm": "BiLSTM"}
_HEADER = ["Method", "Seeds", "Iterations", "Test F1", "δ", "Sentences scanned", "Work"]
_PASSES_IN_A_STEP = 3  # the backward pass has twice the products of the forward pass


def train_with_test_losses(training: Training) -> dict[str, Any]:
    """In the metrics, each epoch has the loss per word of the test set, in place of the dev set's scores."""
    tagger, losses = training.tagger, []
    assert training.splits.test is not None
    test = tagger.examples(training.splits.test.sentences)
    for pause in unscored_pauses(training):
        if pause.dev:
            scored = tagger.scored_batches(test, training.bf16)
            summed = sum(float(tagger.head.loss(scores, batch.labels)) for batch, _, scores in scored)
            losses.append(summed / sum(len(example.labels) for example in test))
            flags.note(f"{training.selection.progress.record.sentences} sentences in the next epoch")
    metrics = conclude(training, None)[0]
    for epoch, loss in zip(metrics["epochs"], losses, strict=True):
        del epoch["dev_loss"], epoch["dev_f1"]
        epoch["test_loss"] = loss
    return metrics | {"best_epoch": None}


def saved_runs(folder: Path) -> dict[str, list[dict[str, Any]]]:
    """Each policy's metrics, for each seed."""
    paths = {select: sorted(folder.glob(f"runs/{select}-paper-seed*.json")) for select in METHODS}
    return {select: [read_metrics(path) for path in own] for select, own in paths.items() if own}


def _row(select: str, runs: list[dict[str, Any]]) -> list[str]:
    f1, steps = Spread.of([100 * run["test"]["f1"] for run in runs]), mean(run["steps"] for run in runs)
    scanned = mean((len(run["epochs"]) - 1) * run["training_sentences"] for run in runs) if select == "paper" else 0
    trained = mean(sum(epoch["sentences"] for epoch in run["epochs"]) for run in runs)
    work = (trained + scanned / _PASSES_IN_A_STEP) / (runs[0]["settings"]["epochs"] * runs[0]["training_sentences"])
    name = METHODS[select] + (f", k* = {mean(run['settings']['keep'] for run in runs):.2f}" if select == "topk" else "")
    scores = f"{f1:.2f}", f"{delta(f1.mean, steps):.2f}"
    return [name, str(len(runs)), f"{steps:,.0f}", *scores, f"{scanned:,.0f}", f"{work:.0%}"]


def beside_the_published() -> str:
    rows = []
    for preset, student in _STUDENTS.items():
        for select, runs in saved_runs(RESULTS / preset).items():
            steps, f1 = PUBLISHED[preset].get(select, (0, 0))
            published = f"{steps:,}; {f1:.2f}; {delta(f1, steps):.2f}" if steps else "–"
            rows.append([student, *_row(select, runs), published])
    return markdown_table(["Student", *_HEADER, "Published iterations; F1; δ"], rows)


def curves(folder: Path) -> Figure:
    """The paper's three plots, of each policy's first seed."""
    plot = Figure(figsize=(11, 3.4), layout="constrained")
    training, test, sentences = plot.subplots(ncols=3)
    for select, runs in saved_runs(folder).items():
        epochs = {name: [epoch[name] for epoch in runs[0]["epochs"]] for name in runs[0]["epochs"][0]}
        training.plot(np.cumsum(epochs["steps"]), epochs["train_loss"], "o-", label=METHODS[select].strip("`"))
        test.plot(np.cumsum(epochs["steps"]), epochs["test_loss"], "o-")
        sentences.plot(epochs["epoch"], epochs["sentences"], "o-")
    training.set(xlabel="iterations", ylabel="loss per word of the epoch's sentences", yscale="log")
    test.set(xlabel="iterations", ylabel="test loss per word")
    sentences.set(xlabel="epoch", ylabel="sentences trained on", ylim=0)
    plot.legend(loc="outside upper center", ncols=len(METHODS), frameon=False)
    return plot


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=list(PRESETS), required=True)
    for name in ("train", "dev", "test", "out"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--select", choices=list(METHODS), nargs="+", default=["paper", "none", "topk"])
    flags.add_reading(parser)
    arguments = parser.parse_args()

    (model, epochs, settings), out = PRESETS[arguments.preset], Path(arguments.out)
    splits = training_flags.splits(arguments)
    study = Study(out, splits, ModelSettings(model), settings, flags.note, train_with_test_losses)
    for seed in range(arguments.seeds):
        for select in arguments.select:
            keep = None
            if select == "topk":  # it trains on as many sentences as the teacher-aware run
                aware = study.run(SelectionSettings("paper", epochs), "paper", seed).metrics
                keep = aware["steps"] / (epochs * aware["epochs"][0]["steps"])
            study.run(SelectionSettings(select, epochs, keep=keep), "paper", seed)
    print(markdown_table(_HEADER, [_row(*each) for each in saved_runs(out).items()]))


if __name__ == "__main__":
    main()
