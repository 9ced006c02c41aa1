"""The paper's table, with its exact settings or a small student. Resumable: run it again after an interruption.

python -m bench.paper_table --preset bilstm --train F --dev F --test F --out DIR
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import mean

from bench.markdown import markdown_table
from bench.race import TINY
from tabs.cli import flags, training_flags
from tabs.models.settings import ModelSettings
from tabs.reports import comparison
from tabs.selection.settings import SelectionSettings
from tabs.training.settings import TrainingSettings
from tabs.training.study import Study

_plain_adam = partial(TrainingSettings, fit_head=False, beta2=0.999)
_BERT = _plain_adam(8, 4e-5, "constant", classifier_lr=4e-5)
PRESETS = {  # model, epochs, settings
    "bert": ("google-bert/bert-base-cased", 10, _BERT),
    "bert-es": ("dccuchile/bert-base-spanish-wwm-cased", 10, _BERT),
    "bert-nl": ("GroNLP/bert-base-dutch-cased", 10, _BERT),
    "bilstm": ("bilstm", 30, _plain_adam(64, 4e-3, "constant", classifier_lr=4e-3)),
    "tiny": (TINY, 10, _plain_adam(32, 5e-4, "linear")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=list(PRESETS), required=True)
    for name in ("train", "dev", "test", "out"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-topk", action="store_true")
    flags.add_reading(parser)
    arguments = parser.parse_args()

    model, epochs, settings = PRESETS[arguments.preset]
    study = Study(Path(arguments.out), training_flags.splits(arguments), ModelSettings(model), settings, flags.note)
    runs = []
    for seed in range(arguments.seeds):
        aware, standard = (study.run(SelectionSettings(name, epochs), "paper", seed) for name in ("paper", "none"))
        runs += [aware, standard]
        if not arguments.no_topk:  # Top-k gets as many steps as the teacher-aware run took
            keep = aware.metrics["steps"] / standard.metrics["steps"]
            runs.append(study.run(SelectionSettings("topk", epochs, keep=keep), "paper", seed))
    rows = []
    for group in comparison.groups(runs):
        f1 = comparison.Spread.of([100 * run.metrics["test"]["f1"] for run in group.runs])
        keep = mean(run.metrics["settings"]["keep"] or 1 for run in group.runs)
        steps, delta = group.steps.mean, comparison.delta(f1.mean, group.steps.mean)
        rows.append([group.policy, f"{keep:.2f}", f"{steps:.0f}", f"{f1:.2f}", f"{delta:.2f}"])
    print(markdown_table(["Method", "k*", "Iterations", "Test F1", "δ"], rows))


if __name__ == "__main__":
    main()
